import json
import os
import shutil

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from small_data import write_json

from tfscst import InputError
from tfscst.inference.results import score_results
from tfscst.text.metrics import meteor
from tfscst.text.metrics.scorer import Scorer, interval_of_mean
from tfscst.text.treebank import tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
CAPTIONS = {
    1: "A brown dog runs on grass.",
    2: "Two cats sleep on a sofa.",
    3: "One red bus waits.",
}
KNOWN = {
    "Bleu_1": 0.579400,
    "Bleu_2": 0.404391,
    "Bleu_3": 0.278536,
    "Bleu_4": 0.190829,
    "METEOR": 0.195255,
    "ROUGE_L": 0.396253,
    "CIDEr": 0.599791,
}


@pytest.fixture
def without_java(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def score(tmp_path):
    references = {
        "images": [{"id": key, "file_name": f"photos/{key}.jpg"} for key in CAPTIONS],
        "annotations": [{"image_id": key, "caption": caption} for key, caption in CAPTIONS.items()],
    }

    def score(*results):
        listed = [{"image_id": key, "caption": caption} for key, caption in results]
        return score_results(
            write_json(tmp_path / "results.json", listed),
            write_json(tmp_path / "references.json", references),
        )

    return score


@pytest.mark.slow
def test_the_known_scores_of_cocos_example(real_data, cli):
    results, references = (
        real_data / f"coco/fakecap_{part}.json" for part in ("results", "references")
    )
    scores = json.loads(cli("score", results, "--references", references, "--json")[1])
    known = {key: score for key, score in KNOWN.items() if key != "METEOR" or shutil.which("java")}
    assert {key: scores[key] for key in known} == pytest.approx(known, abs=5e-5)


def assert_scores_are_pycocoevalcaps(scorer, references, captions):
    pair = [
        {image: [" ".join(tokenize(text)) for text in texts] for image, texts in enumerate(side)}
        for side in (references, [[caption] for caption in captions])
    ]
    bleus, _ = Bleu(4).compute_score(*pair, verbose=0)
    rouge, rouges = Rouge().compute_score(*pair)
    cider, ciders = Cider().compute_score(*pair)
    scores, by_image = scorer.scores_and_ciders(captions)
    ours = [scores[name] for name in KNOWN if name != "METEOR"]
    np.testing.assert_allclose(ours, [*bleus, rouge, cider], rtol=1e-9)
    np.testing.assert_allclose([by_image, scorer.cider_by_image(captions)], [ciders] * 2, 1e-9)
    np.testing.assert_allclose(scorer.by_image(captions).rouges, rouges, 1e-9)


def sentences(words):
    return st.lists(st.sampled_from(words), max_size=9).map(" ".join)


@given(st.lists(st.tuples(st.lists(sentences("abc"), min_size=1), sentences("abcxy")), min_size=1))
def test_any_sentences_have_pycocoevalcaps_scores(images):
    """So few words make repeats, ties and empty sentences common. No reference has x or y."""
    references, captions = zip(*images, strict=True)
    assume(any(map(any, references)))
    scorer = Scorer(references)
    assert_scores_are_pycocoevalcaps(scorer, references, captions)
    assert_scores_are_pycocoevalcaps(scorer, references, captions[::-1])


def test_real_and_very_long_captions_have_pycocoevalcaps_scores(real_data):
    lines = (real_data / "flickr8k/Flickr8k.token.txt").read_text().splitlines()[:1500]
    texts = [line.split("\t")[1] for line in lines]
    references = [texts[start + 1 : start + 5] for start in range(0, len(texts), 5)]
    references, captions = (
        [*references, [" ".join(texts[:30])]],
        [*texts[::5], " ".join(texts[9:40])],
    )
    assert_scores_are_pycocoevalcaps(Scorer(references), references, captions)


def test_the_interval_is_the_normal_one_for_many_images():
    differences = np.random.default_rng(1).normal(0.03, 0.4, 1000)
    margin = 1.96 * differences.std() / np.sqrt(1000)
    wanted = differences.mean() - margin, differences.mean() + margin
    assert interval_of_mean(differences) == pytest.approx(wanted, abs=0.05 * margin)


def test_the_shares_of_unfinished_and_distinct_captions():
    captions = ["a dog with a", "A dog.", "a dog", ""]
    scores = Scorer([["a dog"], ["a cat"], ["a bus"], ["a car"]]).scores(captions)
    assert (scores["ends_mid_phrase"], scores["distinct_captions"]) == (1 / 4, 3 / 4)


def test_a_caption_is_needed_for_each_image():
    with pytest.raises(ValueError, match="each of the 2 images"):
        Scorer([["a dog"], ["a cat"]]).scores(["a dog"])


def test_namesakes_are_told_apart_by_their_folders(tmp_path, without_java):
    captions = {"2023/1.jpg": "a red wall", "2024/1.jpg": "the blue door", "2024/2.jpg": "some sky"}
    references = write_json(tmp_path / "references.json", captions)
    ids = ["1.jpg", "../2024/1.jpg", "2.jpg"]
    rows = [
        {"image": f"photos/{path}", "caption": caption, "image_id": image_id}
        for (path, caption), image_id in zip(captions.items(), ids, strict=True)
    ]
    assert score_results(write_json(tmp_path / "results.json", rows), references)["ROUGE_L"] == 1


def test_ids_are_numbers_strings_or_file_names(score, without_java, messages):
    scores = score((1, CAPTIONS[1]), ("2", CAPTIONS[2].upper()), ("3.jpg", CAPTIONS[3]))
    assert (scores["CIDEr"], scores["Bleu_4"], scores["ROUGE_L"]) == pytest.approx((10, 1, 1))
    assert "METEOR" not in scores
    assert messages == ["METEOR is skipped: it needs Java, which is not on the PATH."]


RESULTS = {
    "mapping.json": json.dumps({1: CAPTIONS[1], 2: [CAPTIONS[2]], 3: ""}),
    "scorers.json": json.dumps({n: [{"caption": CAPTIONS[n] * (n < 3)}] for n in CAPTIONS}),
    "tokens.json": json.dumps({1: CAPTIONS[1].split(), 2: CAPTIONS[2].split(), 3: []}),
    "lines.jsonl": "\n".join(
        json.dumps({"image": f"mine/{n}.jpg", "caption": CAPTIONS[n] * (n < 3), "text": "No"})
        for n in CAPTIONS
    ),
    "table.csv": f"image_id,caption\n1,{CAPTIONS[1]}\n2,{CAPTIONS[2]}\n3,",
    "beside.csv": f"file;reference;prediction\n1;No;{CAPTIONS[1]}\n2;No;{CAPTIONS[2]}\n3;No;",
    "other.csv": f"file,reference,ours\n1,No,{CAPTIONS[1]}\n2,No,{CAPTIONS[2]}\n3,No,",
    "timed.csv": f"id,caption,generation_time\n1,{CAPTIONS[1]},3\n2,{CAPTIONS[2]},3\n3,,3",
    "bare.tsv": f"1\t{CAPTIONS[1]}\n2\t{CAPTIONS[2]}\n3\t",
}


@pytest.mark.parametrize("name", RESULTS)
def test_results_are_read_in_any_layout(name, score, without_java, tmp_path):
    expected = score((1, CAPTIONS[1]), (2, CAPTIONS[2]), (3, ""))
    (tmp_path / name).write_text(RESULTS[name])
    assert score_results(tmp_path / name, tmp_path / "references.json") == expected


def test_an_empty_caption_scores_zero(score, without_java):
    scores = score((1, CAPTIONS[1]), (2, ""))
    assert (scores["CIDEr"], scores["ROUGE_L"]) == pytest.approx((5, 0.5))


def test_a_single_image_comes_with_an_explanation(score, without_java, messages):
    assert score((1, CAPTIONS[1]))["CIDEr"] == 0
    assert "CIDEr is 0 on a single image" in messages[0]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([(1, "a"), (77, "b")], "not in .*: 77"),
        ([(1, "a"), ("1.jpg", "b")], "repeated: 1"),
        ([(1, None)], "item 0: 'caption' is None"),
        ([], "results are a list"),
        ([(1, ["A dog", "A cat"])], "several captions"),
        ([(None, "A dog")], "item 0: it names no photo"),
    ],
)
def test_bad_results_are_refused_by_name(score, results, message):
    with pytest.raises(InputError, match=message):
        score(*results)


@pytest.mark.slow
@needs_java
def test_meteor_survives_separators_empty_captions_and_a_german_locale(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    scorer = Scorer([["a dog ||| runs"], ["a café\nat night"], ["a bus", "..."]])
    scores = scorer.all_scores(["a dog ||| runs", "a café at night", ""])
    assert 0.4 < scores["METEOR"] < 1


@pytest.mark.parametrize("script", ["exit 1", "echo Error; exec sleep 60", "exec sleep 60"])
def test_a_broken_java_costs_only_meteor(tmp_path, monkeypatch, messages, script):
    (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(meteor, "_PATIENCE_SECONDS", 0.5)
    scores = Scorer([["a dog"], ["a cat"]]).all_scores(["a dog", "a cat"])
    assert KNOWN.keys() - scores.keys() == {"METEOR"}
    assert "METEOR is skipped: Java stopped" in messages[0]
