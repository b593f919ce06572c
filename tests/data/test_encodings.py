"""Text in any code page comes out as it was written."""

import pytest
from small_data import write_photo

from tfscst import InputError
from tfscst.config.data import DataSettings
from tfscst.data.datasets import load_dataset, load_references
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
    ("mac-roman", ["Ein Mädchen läuft über die Straße"]),
    ("cp1252", ["Un garçon à côté d'un vélo", "Un niño pequeño está en la montaña"]),
    *(("cp1252", [*ENGLISH, text]) for text in ("A naïve girl", "A piñata", "A man’s ½ pie")),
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
