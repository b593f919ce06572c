"""Image captioners trained by Self-critical Sequence Training.

The names in `__all__` are the public interface. They load on first use, because TensorFlow is
slow to import.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfscst.decoding.beam import beam_search as beam_search
    from tfscst.estimator import CaptionEstimator as CaptionEstimator
    from tfscst.models.decoder import Decoder as Decoder
    from tfscst.models.decoder import Step as Step
    from tfscst.models.recurrent.aoa import AoA as AoA
    from tfscst.models.recurrent.att2all import Att2all as Att2all
    from tfscst.models.recurrent.att2in import Att2in as Att2in
    from tfscst.models.recurrent.fc import FC as FC
    from tfscst.models.recurrent.student import as_student as as_student
    from tfscst.models.recurrent.teacher import as_teacher as as_teacher
    from tfscst.models.recurrent.updown import UpDown as UpDown
    from tfscst.models.transformer.decoder import Transformer as Transformer
    from tfscst.objectives.cross_entropy import CrossEntropy as CrossEntropy
    from tfscst.objectives.hsg import Guidance as Guidance
    from tfscst.objectives.hsg import Transformation as Transformation
    from tfscst.objectives.self_critical import SelfCritical as SelfCritical
    from tfscst.rewards.bleu import Bleu as Bleu
    from tfscst.rewards.cider import CiderD as CiderD
    from tfscst.rewards.rouge import RougeL as RougeL
    from tfscst.support.errors import InputError as InputError
    from tfscst.support.errors import TrainingError as TrainingError
    from tfscst.text.references import References as References
    from tfscst.text.vocabulary import Vocabulary as Vocabulary
    from tfscst.training.captioner import Captioner as Captioner

_WITHOUT_TENSORFLOW = {
    "CaptionEstimator": "estimator",
    "InputError": "support.errors",
    "TrainingError": "support.errors",
    "References": "text.references",
    "Vocabulary": "text.vocabulary",
}
_WITH_TENSORFLOW = {
    "Captioner": "training.captioner",
    "CrossEntropy": "objectives.cross_entropy",
    "SelfCritical": "objectives.self_critical",
    "Transformation": "objectives.hsg",
    "Guidance": "objectives.hsg",
    "CiderD": "rewards.cider",
    "Bleu": "rewards.bleu",
    "RougeL": "rewards.rouge",
    "Decoder": "models.decoder",
    "Step": "models.decoder",
    "FC": "models.recurrent.fc",
    "Att2in": "models.recurrent.att2in",
    "Att2all": "models.recurrent.att2all",
    "UpDown": "models.recurrent.updown",
    "AoA": "models.recurrent.aoa",
    "Transformer": "models.transformer.decoder",
    "as_teacher": "models.recurrent.teacher",
    "as_student": "models.recurrent.student",
    "beam_search": "decoding.beam",
}
_MODULES = _WITHOUT_TENSORFLOW | _WITH_TENSORFLOW
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfscst' has no attribute '{name}'")
    if name in _WITH_TENSORFLOW:
        import_module("tfscst.backend").load_tensorflow()
        _register_with_keras()
    return getattr(import_module(f"tfscst.{_MODULES[name]}"), name)


def _register_with_keras() -> None:
    """Imports every model's class, so that `keras.saving.load_model` can find it by name."""
    for module in ("models.registry", "training.captioner"):
        import_module(f"tfscst.{module}")


if "keras" in sys.modules and sys.modules["keras"].backend.backend() == "tensorflow":
    _register_with_keras()
