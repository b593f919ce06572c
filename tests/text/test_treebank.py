import doctest
import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.tokenizer import ptbtokenizer

import tfscst
from tfscst.runs.older_formats.folders import as_of_version
from tfscst.text import treebank
from tfscst.text.treebank import tokenize
from tfscst.text.vocabulary import UNKNOWN, Vocabulary

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
EXAMPLES = {
    "A dog's well-worn toy.": "a dog 's well-worn toy",
    "They can't, and cannot!": "they ca n't and can not",
    'A "stop" sign (red)...': "a stop sign -lrb- red -rrb-",
    "1,000 people at 3:30 on Main St. in the U.S.": "1,000 people at 3:30 on main st. in the u.s.",
    "The boys' black/white cat; 5 o'clock": "the boys black/white cat 5 o'clock",
    "Salt & pepper -- $5 or 10%": "salt & pepper $ 5 or 10 %",
    "Pens, misc., and tape.; more": "pens misc. and tape. more",
    "The man’s “café”": "the man 's café",
    "<start> a <UNK>, by<unk>. </s> 1 < 2": "<start> a <unk> by <unk> </s> 1 < 2",
}


def java_tokens(captions, folder):
    """Runs pycocoevalcap's tokenizer as its wrapper does, but without writing beside the jar."""
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    path = folder / "captions.txt"
    path.write_text("\n".join(caption.replace("\n", " ") for caption in captions), encoding="utf-8")
    program = ["java", "-Dfile.encoding=UTF-8", "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer"]
    output = subprocess.run(
        [*program, "-preserveLines", "-lowerCase", path], capture_output=True, check=True
    ).stdout.decode()
    return [
        " ".join(
            token for token in line.rstrip().split(" ") if token not in ptbtokenizer.PUNCTUATIONS
        )
        for line in output.split("\n")[: len(captions)]
    ]


@pytest.mark.parametrize(("caption", "tokens"), EXAMPLES.items())
def test_examples(caption, tokens):
    assert " ".join(tokenize(caption)) == tokens


@needs_java
def test_the_examples_are_what_java_gives(tmp_path):
    assert java_tokens(list(EXAMPLES), tmp_path) == list(EXAMPLES.values())


@needs_java
@pytest.mark.parametrize("source", ["coco", "flickr8k"])
def test_agreement_with_java_on_real_captions(real_data, tmp_path, source):
    if source == "coco":
        annotations = json.loads((real_data / "coco/captions_val2017.json").read_text())
        captions = [entry["caption"] for entry in annotations["annotations"]]
    else:
        (path,) = real_data.glob("flickr8k/**/Flickr8k.token.txt")
        captions = [line.split("\t")[1] for line in path.read_text().splitlines()]
    expected = java_tokens(captions, tmp_path)
    agreeing = sum(" ".join(tokenize(a)) == b for a, b in zip(captions, expected, strict=True))
    assert len(captions) > 25_000
    assert agreeing / len(captions) >= 0.999


def test_a_run_of_version_1_keeps_its_tokens():
    old = as_of_version("<start> a dog.<UNK>, ＜end＞ </s>", 1)
    assert " ".join(tokenize(old)) == "< start > a dog < unk > < end > < / s >"
    assert as_of_version("a <unk>", treebank.VERSION) == "a <unk>"


def test_a_decoder_never_learns_to_write_unk():
    vocabulary = Vocabulary.from_counts(Counter(tokenize("a <unk> a <unk>")), 1)
    assert (vocabulary.words, vocabulary.encode("<unk>")) == (("a",), [UNKNOWN])


@pytest.mark.parametrize("name", ["Vocabulary", "References"])
def test_the_docstrings_example_runs(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(
        getattr(tfscst, name), globs={"tfscst": tfscst}
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


@given(st.text())
def test_any_text_gives_tokens_without_spaces(text):
    assert all(token.split() == [token] for token in tokenize(text))


PIECES = st.sampled_from(
    [*"aBs.,'-é字😀&;\u0301\xad\xa0 ", "st", "Mr", "n't", "&amp;", "gonna", "dog"]
)


@given(st.lists(PIECES).map("".join))
@settings(max_examples=500)
def test_the_shortcuts_change_no_token(text):
    treebank._tokens_of.cache_clear()
    by_chunk = [token for chunk in text.split() for token in tokenize(chunk)]
    treebank._tokens_of.cache_clear()
    with mock.patch.object(treebank, "_WORD_AND_STOP", lambda word: None):
        assert by_chunk == tokenize(text)
