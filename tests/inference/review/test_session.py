"""The review's order, its file and its server, without a browser."""

import errno
import os
from pathlib import Path

import pytest
from small_data import write_photo

from tfscst import InputError
from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset, load_references
from tfscst.inference.review.file import ReviewFile, read_rows
from tfscst.inference.review.session import SKIPPED, ChangedElsewhere, Item, ReviewSession

FILE = Path("reviewed.csv")


def saved():
    return {row["image"]: (row["caption"], row["decision"]) for row in read_rows(FILE)}


def decide_next(session, decision):
    item = session.view()["item"]
    session.decide(item["key"], decision, None)
    return item["name"]


def test_doubtful_photos_come_first_and_near_copies_last_also_after_a_restart(start):
    session, _ = start()
    assert decide_next(session, "A red wall.") == "<b>.png"
    assert decide_next(session, SKIPPED) == "arabic.png"
    session, _ = start()
    assert decide_next(session, ' =a  "pond",\nor two ') == "sure.png"
    assert saved() == {
        "<b>.png": ("A red wall.", "accepted"),
        "sure.png": ('=a "pond", or two', "written"),
    }
    assert "\"'=a" in FILE.read_text()
    assert load_references(FILE)[1].captions == ['=a "pond", or two']
    assert "lake" not in FILE.read_text()
    assert decide_next(session, SKIPPED) == "copy.png"
    view = session.view()
    assert (view["item"], view["saved"], view["skipped"], view["left"]) == (None, 2, 2, 0)


def test_neither_a_second_tab_nor_a_spreadsheet_is_overwritten(start):
    session, _ = start()
    first, second, *_ = session.keys
    session.decide(first, "Mine", None)
    with pytest.raises(ChangedElsewhere):
        session.decide(first, "Theirs", None)
    header, row = FILE.read_text("utf-8-sig").replace(",", ";").splitlines()
    FILE.write_text(f"{header};note\n{row.replace('Mine', 'Edited')};keep\n", "utf-16")
    session.decide(second, "Next", None)
    assert [(row["caption"], row["note"]) for row in read_rows(FILE)] == [
        ("Edited", "keep"),
        ("Next", ""),
    ]
    with pytest.raises(InputError, match="Another command is writing"):
        ReviewFile(FILE, "--output").opened([]).__enter__()


def test_a_full_disk_loses_nothing_and_says_so(start, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    session, app = start()
    first, second, *_ = session.keys
    session.decide(first, "Mine", None)
    monkeypatch.setattr(os, "fsync", no_room)
    for key, decision, was in [(second, "A road", None), (second, "", None), (first, None, "Mine")]:
        answer = app.test_client().post(
            f"/secret/items/{key}", json={"decision": decision, "was": was}
        )
        assert (answer.status_code, "No space left" in answer.json["error"]) == (507, True)
        assert session.decision(key) == was
    assert saved() == {"<b>.png": ("Mine", "written")}


def test_a_users_own_file_is_not_taken_for_a_review(start):
    FILE.write_text("image,caption\na.png,Mine\n")
    with pytest.raises(InputError, match="is no review"):
        start()
    assert FILE.read_text() == "image,caption\na.png,Mine\n"


def test_strangers_and_bad_requests_are_refused(start):
    session, app = start()
    client = app.test_client()
    key = session.keys[0]
    change = {"decision": "A wall", "was": None}

    def status(path, **options):
        return client.open(
            path, method="POST" if options.get("json") else "GET", **options
        ).status_code

    assert status(f"/secret/photos/large/{key}", headers={"Host": "localhost:9000"}) == 200
    for path in ("/", "/other/", f"/é/photos/large/{key}"):
        assert status(path) == 403
    for headers in ({"Host": "example.org"}, {"Origin": "http://localhost:1"}, {"Origin": "null"}):
        assert status(f"/secret/items/{key}", json=change, headers=headers) == 403
    for path in ("photos/large/reviewed.csv", "photos/large/..%2Fsure.png", "sure.png"):
        assert status(f"/secret/{path}") == 404
    for decision, wanted in [(3, 400), ("...", 422), ("a" * 5001, 422), ("a" * 10**6, 413)]:
        assert status(f"/secret/items/{key}", json=change | {"decision": decision}) == wanted
    assert not FILE.exists()


def test_fit_finds_every_name_again_after_the_project_moves(tmp_path):
    names = [" space.png", "back\\slash.png", "a.png, b.png", os.fsdecode(b"caf\xe9.png"), "=1.png"]
    photos = [write_photo(tmp_path / "old/photos" / name) for name in names]
    file = ReviewFile(tmp_path / "old/captions/mine.csv", "--output")
    with file.opened([]):
        session = ReviewSession(
            [Item(photo, photo.name, original="") for photo in photos], file, None
        )
        for key in session.keys:
            session.decide(key, "A wall", None)
    moved = (tmp_path / "old").rename(tmp_path / "new")
    file = ReviewFile(moved / "captions/mine.csv", "--output")
    with file.opened([]):
        assert list(file.rows) == session.keys
    dataset = load_dataset(DataSettings(path=str(file.path)))
    assert {each.photo for each in dataset.examples} == {moved / "photos" / name for name in names}
