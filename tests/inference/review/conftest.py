from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from small_data import write_photo

from tfscst.config.settings import EncoderSettings
from tfscst.inference.review.file import ReviewFile
from tfscst.inference.review.order import ReviewOrder
from tfscst.inference.review.server import review_app
from tfscst.inference.review.session import Item, ReviewSession

SCRIPT = "</textarea><script>alert(1)</script><img src=x onerror='alert(1)'>"
# Each photo's name, features, confidence and beams, in the order in which they should come.
PHOTOS = [
    ("<b>.png", [1, 0, 0], 0.1, ["A red wall.", SCRIPT]),
    ("arabic.png", [0, 1, 0], 0.5, ["طريق بين الأشجار", "=1+1 roads"]),
    ("sure.png", [0, 0, 1], 0.9, ["A lake."]),
    ("copy.png", [1, 0.01, 0], 0.2, ["A red wall."]),
]
ABOUT = {"subject": "<i>", "is_dataset": False, "output": "r.csv", "confidence": "", "command": "x"}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a review of `PHOTOS`, after ending any before it. Returns its session and its app."""
    monkeypatch.chdir(tmp_path)
    items = [Item(write_photo(tmp_path / name, (0, 90, 90)), name) for name, *_ in PHOTOS]

    def start():
        stack.close()
        file = ReviewFile(Path("reviewed.csv"), "--output")
        stack.enter_context(file.opened([]))
        session = ReviewSession(items, file, "runs/old")
        session.rank_by(ReviewOrder(len(items), np.zeros((0, 3))))
        for index, (_, features, confidence, beams) in reversed(list(enumerate(PHOTOS))):
            top = [{"text": text} for text in beams]
            record = {"features": np.array(features), "confidence": confidence, "top": top}
            session.add_record(index, record)
        return session, review_app(session, EncoderSettings(), ABOUT, "secret")

    with ExitStack() as stack:
        yield start
