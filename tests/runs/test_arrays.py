"""The hash that a run's arrays are stored with."""

import numpy as np

from tfscst import InputError
from tfscst.runs.arrays import read_arrays, write_arrays


def test_a_change_to_any_byte_of_the_arrays_is_noticed_or_harmless(tmp_path):
    arrays = {"a": np.arange(3, dtype="f4"), "b": np.ones((2, 1), "f4"), "step": np.array(7)}
    write_arrays(path := tmp_path / "weights.safetensors", arrays)
    whole = path.read_bytes()
    for place in range(len(whole)):
        for byte in (0, 0xFF, whole[place] ^ 1):
            path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
            try:
                found = read_arrays(path)
            except InputError as error:
                assert "is missing or damaged" in str(error)
            else:
                np.testing.assert_equal(dict(found), arrays)
