"""Image captioners trained by Self-critical Sequence Training.

The names in `__all__` are the public interface. They load on first use, because TensorFlow is
slow to import.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfscst.estimator import CaptionEstimator as CaptionEstimator
    from tfscst.models.decoder import Decoder as Decoder
    from tfscst.models.decoder import Step as Step
    from tfscst.models.decoding.beam import beam_search as beam_search
    from tfscst.models.scratch.hsg_decoders import as_student as as_student
    from tfscst.models.scratch.hsg_decoders import as_teacher as as_teacher
    from tfscst.models.scratch.lstm_decoders import FC as FC
    from tfscst.models.scratch.lstm_decoders import AoA as AoA
    from tfscst.models.scratch.lstm_decoders import Att2all as Att2all
    from tfscst.models.scratch.lstm_decoders import Att2in as Att2in
    from tfscst.models.scratch.lstm_decoders import UpDown as UpDown
    from tfscst.models.scratch.transformer_decoder import Transformer as Transformer
    from tfscst.support.errors import InputError as InputError
    from tfscst.support.errors import TrainingError as TrainingError
    from tfscst.text.references import References as References
    from tfscst.text.vocabulary import Vocabulary as Vocabulary
    from tfscst.training.captioner import Captioner as Captioner
    from tfscst.training.objectives.cross_entropy import CrossEntropy as CrossEntropy
    from tfscst.training.objectives.hsg import Guidance as Guidance
    from tfscst.training.objectives.hsg import Transformation as Transformation
    from tfscst.training.objectives.self_critical import SelfCritical as SelfCritical
    from tfscst.training.rewards.base import Reward as Reward
    from tfscst.training.rewards.bleu_rouge import Bleu as Bleu
    from tfscst.training.rewards.bleu_rouge import RougeL as RougeL
    from tfscst.training.rewards.cider import CiderD as CiderD
    from tfscst.training.rewards.weighted import WeightedSum as WeightedSum

_WITHOUT_TENSORFLOW = {
    "CaptionEstimator": "estimator",
    "InputError": "support.errors",
    "TrainingError": "support.errors",
    "Reward": "training.rewards.base",
    "References": "text.references",
    "Vocabulary": "text.vocabulary",
}
_WITH_TENSORFLOW = {
    "Captioner": "training.captioner",
    "CrossEntropy": "training.objectives.cross_entropy",
    "SelfCritical": "training.objectives.self_critical",
    "Transformation": "training.objectives.hsg",
    "Guidance": "training.objectives.hsg",
    "CiderD": "training.rewards.cider",
    "Bleu": "training.rewards.bleu_rouge",
    "RougeL": "training.rewards.bleu_rouge",
    "WeightedSum": "training.rewards.weighted",
    "Decoder": "models.decoder",
    "Step": "models.decoder",
    "FC": "models.scratch.lstm_decoders",
    "Att2in": "models.scratch.lstm_decoders",
    "Att2all": "models.scratch.lstm_decoders",
    "UpDown": "models.scratch.lstm_decoders",
    "AoA": "models.scratch.lstm_decoders",
    "Transformer": "models.scratch.transformer_decoder",
    "as_teacher": "models.scratch.hsg_decoders",
    "as_student": "models.scratch.hsg_decoders",
    "beam_search": "models.decoding.beam",
}
_MODULES = _WITHOUT_TENSORFLOW | _WITH_TENSORFLOW
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfscst' has no attribute '{name}'")
    if name in _WITH_TENSORFLOW:
        import_module("tfscst.support.backend").load_tensorflow()
        _register_with_keras()
    return getattr(import_module(f"tfscst.{_MODULES[name]}"), name)


def _register_with_keras() -> None:
    """Imports every model's class, so that `keras.saving.load_model` can find it by name."""
    for module in ("models.scratch.decoders", "models.smolvlm.decoder", "training.captioner"):
        import_module(f"tfscst.{module}")


if "keras" in sys.modules and sys.modules["keras"].backend.backend() == "tensorflow":
    _register_with_keras()
