"""The file of `caption --output`, on made-up rows: kills, edits and changes of model."""

import os

import numpy as np
import pytest
from small_data import read

from tfscst import InputError
from tfscst.inference.caption_file import CaptionFile
from tfscst.inference.photo_stream import NamedPhoto, chunks
from tfscst.runs.outputs import Output
from tfscst.support.tables import closing_bytes

SUFFIXES = [".csv", ".jsonl", ".json"]


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    (output := Output(tmp_path / "out.json", "--results")).check()
    with pytest.raises(InputError, match="--overwrite"), output.replacing() as scratch:
        scratch.write_text("ours")
        output.path.write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def caption(path, photos, job="model", is_listed=True, after_chunk=lambda: None, **columns):
    """Adds made-up rows two at a time, and returns the names of the photos that needed them."""
    named = [
        NamedPhoto(each, each, path.parent / each) if isinstance(each, str) else each
        for each in photos
    ]
    file, captioned = CaptionFile(path, "--output"), ""
    with file.adding(job, named if is_listed else []) as table:
        for chunk in chunks((each for each in named if not table.is_done(each)), 2):
            row = {"caption": f"=é\n{job}", **columns}
            table.add(chunk, [{"image": each.path, **row} for each in chunk])
            captioned += "".join(each.name for each in chunk)
            after_chunk()
    return captioned


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_kill_at_any_byte_ends_in_the_unbroken_file_and_no_edit_is_lost(tmp_path, suffix):
    path, states = tmp_path / f"out{suffix}", []
    receipt = Output(path, "").receipt
    caption(
        path, "abcde", after_chunk=lambda: states.append((path.read_bytes(), receipt.read_bytes()))
    )
    whole, (earlier, later, _) = path.read_bytes(), states
    rows_end = len(earlier[0]) - len(closing_bytes(path, is_empty=False))
    torn = [(earlier[0], later[1][:size]) for size in range(len(earlier[1]), len(later[1]), 7)]
    torn += [(later[0][:size], later[1]) for size in range(rows_end, len(later[0]) + 1, 3)]
    for path_bytes, receipt_bytes in torn:
        path.write_bytes(path_bytes)
        receipt.write_bytes(receipt_bytes)
        assert caption(path, "abcde") in ("cde", "de", "e")
        assert path.read_bytes() == whole

    for edited in (later[0].replace(b"model", b"Model"), later[0] + b"a row", b"image,caption\n"):
        path.write_bytes(edited)
        receipt.write_bytes(later[1])
        with pytest.raises(InputError, match="was changed"):
            caption(path, "abcde")
        assert path.read_bytes() == edited


def test_rows_that_the_user_deleted_or_edited_meanwhile_stay_so(tmp_path):
    caption(path := tmp_path / "out.jsonl", "abc")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
    with pytest.raises(InputError, match="was changed"):
        caption(path, "abc")

    path.unlink()
    with pytest.raises(InputError, match="changed while"):
        caption(path, "abcde", after_chunk=lambda: path.write_text("corrected"))
    assert path.read_text() == "corrected"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_is_only_touched_meanwhile_is_added_to(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    assert caption(path, "abcde", after_chunk=lambda: os.utime(path, (1, 1))) == "abcde"
    assert caption(path, "abcdef") == "f"
    assert path.read_text("utf-8").count("é") == 6


@pytest.mark.parametrize("is_listed", [True, False])
def test_another_model_replaces_the_rows_of_its_own_photos_alone(tmp_path, is_listed):
    caption(path := tmp_path / "out.json", "abc")
    assert caption(path, "bd", "other", is_listed, confidence=0.5) == "bd"
    assert caption(path, "bd", "other", is_listed, confidence=0.5) == ""
    found = [(row["image"][-1], row["caption"][3:], row["confidence"]) for row in read(path)]
    kept, added = (
        [(name, "model", None) for name in "ac"],
        [(name, "other", 0.5) for name in "bd"],
    )
    assert found == kept + added


def test_a_path_that_arrives_twice_is_answered_twice_and_stored_once(tmp_path):
    assert caption(path := tmp_path / "out.json", "abab", is_listed=False) == "abab"
    assert len(read(path)) == 2


def test_photos_in_memory_are_known_by_their_content(tmp_path):
    def frames(*levels):
        return [NamedPhoto(n, str(n), np.full((2, 2), level)) for n, level in enumerate(levels)]

    path = tmp_path / "out.json"
    added = [caption(path, frames(*levels), is_listed=False) for levels in ((1, 1), (1, 2))]
    assert (added, len(read(path))) == (["01", "1"], 3)


def test_rows_that_are_deleted_after_the_last_chunk_stay_so(tmp_path):
    path = tmp_path / "out.jsonl"

    def delete_the_last_row():
        rows = path.read_text().splitlines(keepends=True)
        if len(rows) == 4:
            path.write_text("".join(rows[:3]))

    caption(path, "abcd", after_chunk=delete_the_last_row)
    with pytest.raises(InputError, match="was changed"):
        caption(path, "abcd")
