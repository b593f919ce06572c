"""What may be given to be captioned, and how much of it is held at once."""

import io

import numpy as np
import pytest

from tfscst import InputError
from tfscst.inference.photo_stream import PhotoStream, chunks


@pytest.mark.parametrize("given", [7, None, [[1, 2]], [b"", {"a": 1}], [io.StringIO("a")]])
def test_other_types_are_refused(given):
    with pytest.raises(InputError, match=r"Photo \d is"):
        list(PhotoStream.of(given, as_features=False).photos)


def test_photos_in_memory_are_taken_a_few_at_a_time():
    taken = []

    def endless(side):
        while True:
            taken.append(side)
            yield np.broadcast_to(np.uint8(0), (side, side, 3))

    for side, count in [(8, 16), (5000, 2)]:
        next(chunks(PhotoStream.of(endless(side), False).photos, 16))
        assert taken.count(side) == count
