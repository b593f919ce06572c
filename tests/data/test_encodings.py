"""Text in any code page comes out as it was written, or is refused."""

import re

import pytest
from small_data import write_photo

from tfscst import InputError
from tfscst.config.loading import load_config
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset, load_references
from tfscst.data.run_datasets import training_data
from tfscst.support.files import read_json, read_text

POLISH = ["Żółty pies biegnie po łące", "Mężczyzna jeździ na rowerze", "Dziecko śpi"]
ENGLISH = [f"A dog number {n} runs on the grass" for n in range(1000)]
TEXTS = [
    ("cp1250", POLISH),
    ("iso8859-2", POLISH),
    ("cp1250", ["Žlutý kůň běží přes řeku", "Dítě si hraje s míčem"]),
    ("cp1254", ["Küçük bir çocuk dağda koşuyor", "Kırmızı bir araba"]),
    ("cp1257", ["Šuo bėga per žalią pievą", "Vyras važiuoja dviračiu"]),
    ("cp1257", ["Mazā meitene spēlējas dārzā", "Suns skrien pa pļavu"]),
    ("cp1251", [*ENGLISH, "Собака бежит по траве"]),
    ("gbk", ["一只小狗在草地上跑"]),
    ("mac-roman", ["Ein Mädchen läuft über die Straße", "Zwei Männer hören Musik für Kühe"]),
    ("cp1252", ["Un garçon à côté d'un vélo", "Un niño pequeño está en la montaña"]),
    ("cp1252", ["L’enfant joue près de la forêt", "Un garçon à côté d’un vélo… en été"]),
    ("cp866", ["Собака бежит по траве", "Мальчик едет на велосипеде"]),
    ("utf-8", ["A sign, ~{ab~} +AGE- <meta charset=latin-1>", "\x1b$B is an escape"]),
]


def write(path, captions, encoding):
    path.write_text("".join(f"a.jpg\t{caption}\n" for caption in captions), encoding)
    return path


@pytest.mark.parametrize(("encoding", "captions"), TEXTS)
def test_a_code_page_is_detected_and_named(tmp_path, messages, encoding, captions):
    (example,) = load_references(write(tmp_path / "a.txt", captions, encoding))
    assert example.captions == captions
    assert ("--set data.encoding" in messages[0]) == (encoding != "utf-8")


NAMES = {
    "cp1252": ["naïve", "piñata", "Zoë’s"],
    "cp1250": ["Łódź", "Dvořák", "Győr"],
    "cp1257": ["Šiauliai", "Rīga", "Klaipėda"],
    "cp850": ["José", "Müller", "São Paulo"],
    "cp866": ["Пётр", "Сочи", "Волга"],
    "mac-roman": ["José", "Müller", "São Paulo"],
}


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("encoding", NAMES)
def test_a_few_names_are_read_rightly_or_refused(tmp_path, encoding, count):
    captions = [*ENGLISH[:20], *(f"A {name} sign" for name in NAMES[encoding][:count])]
    path = write(tmp_path / "a.txt", captions, encoding)
    try:
        (example,) = load_references(path)
    except InputError as error:
        assert "--set data.encoding" in str(error)
        (example,) = load_references(path, DataSettings(encoding=encoding))
    assert example.captions == captions


def test_a_tie_shows_one_line_both_ways(tmp_path):
    path = write(tmp_path / "a.txt", [*ENGLISH, "A naïve girl", "A dog"], "cp1252")
    with pytest.raises(InputError) as refusal:
        load_references(path)
    shown = re.findall(r"'a\.jpg\\tA na(.)ve girl' in ([\w-]+)", str(refusal.value))
    assert len(dict(shown)) == 2
    assert all(letter.encode(encoding) == b"\xef" for letter, encoding in shown)


def test_a_tie_matters_only_in_a_file_of_captions(tmp_path, messages):
    (tmp_path / "README.txt").write_text("A naïve set of photos", "cp1252")
    write(tmp_path / "captions.txt", ["A dog"], "utf-8")
    assert load_references(tmp_path)[0].captions == ["A dog"]
    assert not any("README" in message for message in messages)


@pytest.mark.parametrize("trained_as", ["cp1252", "cp1257", "mac-roman"])
def test_a_stored_run_keeps_the_code_page_that_it_guessed(tmp_path, trained_as):
    for n in range(2):
        write_photo(tmp_path / f"{n}.png", (n, 0, 0))
    (tmp_path / "a.csv").write_bytes(b"image,caption\n0.png,A na\xefve girl\n1.png,A dog\n")
    config = load_config("fc", {"data.path": tmp_path, "data.rules": 1})
    digests = load_dataset(config.data.model_copy(update={"encoding": trained_as})).digests()
    assert training_data(config, digests=digests).digests() == digests
    assert training_data(config, digests={"train": "changed", "val": "changed"}).examples


def test_the_setting_decides_for_all_that_is_not_unicode(tmp_path):
    def read(encoding, setting):
        path = write(tmp_path / "a.txt", ["Černý pes"], encoding)
        return load_references(path, DataSettings(encoding=setting))[0].captions

    assert read("cp852", "cp852") == read("utf-8", "cp852") == ["Černý pes"]
    assert read("cp1250", "cp1252") == ["Èerný pes"]
    with pytest.raises(InputError, match="line 1: not utf-8"):
        read("cp1250", "utf-8")


def test_sidecars_are_judged_together(tmp_path):
    captions = [*POLISH, "Mały kot", "Żółw"]
    for n, caption in enumerate(captions):
        write_photo(tmp_path / f"{n}.png", (n, 0, 0))
        (tmp_path / f"{n}.txt").write_text(caption, "cp1250" if n < 4 else "utf-8")
    examples = load_dataset(DataSettings(path=str(tmp_path))).examples
    assert {caption for example in examples for caption in example.captions} == set(captions)


def test_damaged_utf8_is_refused_and_not_garbled(tmp_path):
    (path := tmp_path / "a.json").write_bytes('["Żółty pies",\n"'.encode() + b'\xff", "\xc5\x82"]')
    for read in (read_text, read_json):
        with pytest.raises(InputError, match="line 2: not UTF-8"):
            read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ["A café", "Собака бежит по траве", "一只小狗在草地上跑"])
def test_unicode_that_has_lost_a_byte_is_refused(tmp_path, text, encoding):
    (path := tmp_path / "a.txt").write_bytes(f"a.jpg\t{text}\nb.jpg\t{text}".encode(encoding)[:-1])
    with pytest.raises(InputError, match="not UTF-8"):
        load_references(path)
