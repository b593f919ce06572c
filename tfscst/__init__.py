"""Image captioners trained by Self-critical Sequence Training.

The names in `__all__` are the public interface. They load on first use, because TensorFlow is
slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfscst.data.references import References as References
    from tfscst.data.vocabulary import Vocabulary as Vocabulary
    from tfscst.decoding.beam import beam_search as beam_search
    from tfscst.estimator import CaptionEstimator as CaptionEstimator
    from tfscst.models.att2all import Att2all as Att2all
    from tfscst.models.att2in import Att2in as Att2in
    from tfscst.models.decoder import Decoder as Decoder
    from tfscst.models.decoder import Step as Step
    from tfscst.models.fc import FC as FC
    from tfscst.models.student import as_student as as_student
    from tfscst.models.teacher import as_teacher as as_teacher
    from tfscst.models.updown import UpDown as UpDown
    from tfscst.rewards.bleu import Bleu as Bleu
    from tfscst.rewards.cider import CiderD as CiderD
    from tfscst.rewards.rouge import RougeL as RougeL
    from tfscst.support.errors import InputError as InputError
    from tfscst.support.errors import TrainingError as TrainingError
    from tfscst.training.captioner import Captioner as Captioner
    from tfscst.training.guidance import Guidance as Guidance
    from tfscst.training.objectives import CrossEntropy as CrossEntropy
    from tfscst.training.objectives import Transformation as Transformation
    from tfscst.training.policy_gradient import SelfCritical as SelfCritical

_WITHOUT_TENSORFLOW = {
    "CaptionEstimator": "estimator",
    "InputError": "support.errors",
    "TrainingError": "support.errors",
    "References": "data.references",
    "Vocabulary": "data.vocabulary",
}
_WITH_TENSORFLOW = {
    "Captioner": "training.captioner",
    "CrossEntropy": "training.objectives",
    "SelfCritical": "training.policy_gradient",
    "Transformation": "training.objectives",
    "Guidance": "training.guidance",
    "CiderD": "rewards.cider",
    "Bleu": "rewards.bleu",
    "RougeL": "rewards.rouge",
    "Decoder": "models.decoder",
    "Step": "models.decoder",
    "FC": "models.fc",
    "Att2in": "models.att2in",
    "Att2all": "models.att2all",
    "UpDown": "models.updown",
    "as_teacher": "models.teacher",
    "as_student": "models.student",
    "beam_search": "decoding.beam",
}
_MODULES = _WITHOUT_TENSORFLOW | _WITH_TENSORFLOW
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tfscst' has no attribute '{name}'")
    if name in _WITH_TENSORFLOW:
        import_module("tfscst.backend").load_tensorflow()
    return getattr(import_module(f"tfscst.{_MODULES[name]}"), name)
