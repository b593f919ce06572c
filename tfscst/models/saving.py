"""Gives every decoder `get_config` and `from_config`, and so `.keras` saving, with no code."""

import inspect
from dataclasses import asdict
from typing import Any, Self

import keras

from tfscst.support.precision import making_float32_layers
from tfscst.text.tokenizer import SpecialTokens

_POSITIONAL = ("words", "feature_size", "locations", "units", "dropout")
_POSITIONAL_COUNT = "positional_arguments"
_Parameter = inspect.Parameter


def registered(cls: type) -> type:
    """Lets Keras load a class by name. tfscst's own names omit the module, which may move."""
    is_own = cls.__module__.partition(".")[0] == "tfscst"
    return keras.saving.register_keras_serializable("tfscst" if is_own else cls.__module__)(cls)


class SavableDecoder(keras.Model):
    """Remembers the arguments that a decoder was made with, and makes it again from them.

    Keras's automatic config refuses `def __init__(self, *args, **kwargs)`, which subclasses use.
    """

    special_tokens: SpecialTokens
    initial_state: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        registered(cls)
        if "__init__" in vars(cls):
            init: Any = making_float32_layers()(cls.__init__)
            init.__signature__ = inspect.signature(cls.__init__)  # Keras does not unwrap it
            cls.__init__ = init  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        decoder = super().__new__(cls, *args, **kwargs)
        # In a closure, so that Keras tracks and saves no layer among the arguments by this path.
        vars(decoder)["_given_arguments"] = lambda: (args, kwargs)
        return decoder

    def get_config(self) -> dict[str, Any]:
        """Returns the constructor's arguments by name, with the name and any HSG initial state."""
        args, kwargs = self._given_arguments()
        bound = inspect.signature(self.__init__).bind(*args, **kwargs)  # type: ignore[misc]
        config: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            kind = bound.signature.parameters[name].kind
            if kind is _Parameter.VAR_POSITIONAL:
                config |= zip(_positional_names(type(self)), args, strict=False)
                config[_POSITIONAL_COUNT] = len(args)
            else:
                config |= value if kind is _Parameter.VAR_KEYWORD else {name: value}
        return config | {
            "name": self.name,
            "trainable": self.trainable,
            "special_tokens": asdict(self.special_tokens),
            "initial_state": keras.saving.serialize_keras_object(self.initial_state),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Makes a decoder from what `get_config` returned, with new weights."""
        arguments = keras.saving.deserialize_keras_object(dict(config))
        name, trainable, tokens, initial_state = (
            arguments.pop(key, None)
            for key in ("name", "trainable", "special_tokens", "initial_state")
        )
        keys = _positional_names(cls)[: arguments.pop(_POSITIONAL_COUNT, 0)]
        positional = [arguments.pop(key) for key in keys]
        decoder = cls(*positional, **arguments)
        # These are set afterwards, because a subclass's constructor need not take them.
        decoder.name = name or decoder.name
        if tokens:
            decoder.special_tokens = SpecialTokens(**tokens | {"banned": tuple(tokens["banned"])})
        if initial_state is not None:
            decoder.initial_state = initial_state
        if trainable is False:
            decoder.trainable = False
        return decoder


def _positional_names(cls: type) -> list[str]:
    """Returns a constructor's own positional names, and then those that `*args` stands for."""
    _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
    own = [each.name for each in parameters if each.kind is _Parameter.POSITIONAL_OR_KEYWORD]
    return own + [name for name in _POSITIONAL if name not in own]
