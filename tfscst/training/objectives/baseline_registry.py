"""The baselines that a config can name."""

from tfscst.config.stages import BaselineName
from tfscst.support.errors import suggest
from tfscst.training.objectives.baselines import (
    Baseline,
    BeamSearch,
    Greedy,
    LeaveOneOut,
    TimeDependent,
    TrueSCST,
)
from tfscst.training.objectives.learned_baselines import ControlVariate, Learned


def named_baseline(name: BaselineName, beam: int, lookahead: int) -> Baseline:
    """Returns a new baseline. Only `beam` reads the width, and only `true_scst` the lookahead."""
    known = {
        "greedy": Greedy(),
        "beam": BeamSearch(beam),
        "none": Baseline(),
        "learned": Learned(),
        "time_dependent": TimeDependent(),
        "true_scst": TrueSCST(lookahead),
        "control_variate": ControlVariate(),
        "leave_one_out": LeaveOneOut(),
    }
    if name not in known:
        raise ValueError(f"There is no baseline '{name}'. {suggest(name, known)}")
    return known[name]
