"""The base class of tfscst's own layers."""

from typing import Any

import keras


class SizedLayer(keras.layers.Layer):
    """A float32 layer that is told its sizes, and so makes its weights in `__init__`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: Any) -> None:
        """Does nothing, because the weights exist already."""

    def mark_built(self, outputs: int) -> None:
        """Ends `__init__`. `outputs` is the size of the output's last axis, for `summary`."""
        self.output_shape = (None, outputs)
        self.build((None,))
