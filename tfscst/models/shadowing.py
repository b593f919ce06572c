"""Lets a user's decoder keep a layer, weight or helper of its own under the name `score`.

That is a natural name in attention code, and subclasses are older than `Decoder.score`.
"""

import inspect
from types import MethodType
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from tfscst.models.decoder import Decoder


def unshadowed(decoder: "Decoder") -> "Decoder":
    """Returns the decoder, or a view of it on which `score` is the interface's method.

    A method overrides `Decoder.score` only if it has that method's `targets` parameter.
    """
    if _is_score_method(getattr(decoder.score, "__func__", None)):
        return decoder
    inherited = (vars(base).get("score") for base in type(decoder).__mro__)
    return cast("Decoder", _View(decoder, next(filter(_is_score_method, inherited))))


class _View:
    def __init__(self, decoder: "Decoder", score: Any) -> None:
        self._decoder, self.score = decoder, MethodType(score, decoder)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)


def _is_score_method(function: object) -> bool:
    return inspect.isfunction(function) and "targets" in inspect.signature(function).parameters
