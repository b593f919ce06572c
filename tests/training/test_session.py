"""What `fit` settles between locking a run and launching it."""

from unittest.mock import Mock

import pytest
from small_data import TINY

from tfscst import CaptionEstimator


@pytest.mark.slow
def test_a_run_that_names_no_commit_gets_one_when_it_resumes(run_copy, colours, monkeypatch):
    launched = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr("tfscst.training.launch.launched", launched)
    monkeypatch.setattr("tfscst.support.hub.pinned", lambda name: f"{name}@commit")
    longer = TINY | {"stages.scst.epochs": 9}
    with pytest.raises(KeyboardInterrupt):
        CaptionEstimator("att2all", run_copy, overrides=longer).fit(colours)
    _, config, *_ = launched.call_args.args
    assert config.encoder.preset == "builtin:random@commit"
