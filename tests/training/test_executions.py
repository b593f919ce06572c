"""Several steps for each call from Python."""

import pytest
from small_data import branch, last_weights, records


@pytest.mark.slow
def test_several_steps_a_call_change_no_result(trained, colours, tmp_path):
    """An epoch's five steps end in a shorter group, and each has a learning rate of its own."""
    runs = tmp_path / "one", tmp_path / "three"
    for run, steps in zip(runs, (1, 3), strict=True):
        branch(run, trained, colours, steps_per_execution=steps, schedule="cosine")
    assert records(runs[1]) == records(runs[0])
    assert len({record["learning_rate"] for record in records(runs[1], "train")}) > 4
    assert last_weights(runs[1]) == last_weights(runs[0])
