"""The moving average of the weights. The resuming and replica tests train with one too."""

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file
from small_data import branch, records

from tfscst.training.optimizers import WeightAverage


def test_it_warms_up_and_then_reaches_back_so_many_steps():
    weight, steps = keras.Variable([100.0]), keras.Variable(0, dtype="int32")
    average, seen = WeightAverage({"w": weight}, steps=2), []
    for step in range(1, 11):
        weight.assign([step])
        steps.assign(step)
        average.update(steps)
        with average.in_use() as displaced:
            seen += weight.numpy().tolist()
            assert displaced["w.latest"].numpy() == step
        assert weight.numpy() == step
    expected = [1, 2, 3, 4]
    for step, reach in enumerate([1.25, 1.5, 1.75, 2, 2, 2], start=5):
        expected.append(expected[-1] * (1 - 1 / reach) + step / reach)
    assert seen == pytest.approx(expected)


def test_an_error_leaves_the_latest_weights_in_place():
    weight = keras.Variable([1.0])
    average = WeightAverage({"w": weight}, steps=5)
    weight.assign([2.0])
    with pytest.raises(KeyboardInterrupt), average.in_use():
        raise KeyboardInterrupt
    assert weight.numpy() == 2


@pytest.mark.slow
def test_it_is_validated_and_kept_and_changes_no_step(trained, colours, tmp_path):
    branch(tmp_path, trained, colours, average_epochs=0)
    assert records(tmp_path, "validation")[-1]["loss"] != records(trained, "validation")[-1]["loss"]

    plain, averaged = (max(run.glob("checkpoints/*")) for run in (tmp_path, trained))
    latest = load_file(plain / "weights.safetensors")["to_logits.kernel"]
    displaced = load_file(averaged / "optimizer.safetensors")["to_logits.kernel.latest"]
    kept = load_file(averaged / "weights.safetensors")["to_logits.kernel"]
    np.testing.assert_array_equal(displaced, latest)
    assert 0 < np.abs(kept - latest).max() < 0.01
