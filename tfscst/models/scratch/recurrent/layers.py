"""The layers that the LSTM decoders share."""

import keras
import numpy as np
import tensorflow as tf

from tfscst.models.scratch.recurrent.products import step_product
from tfscst.models.sized_layer import SizedLayer


class Linear(SizedLayer):
    """Computes W x + b on the last axis. Unlike `Dense`, it multiplies through `step_product`."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.kernel = self.add_weight((inputs, outputs), "glorot_uniform", name="kernel")
        self.bias = self.add_weight((outputs,), "zeros", name="bias") if bias else None
        self.mark_built(outputs)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        outputs = step_product(inputs, self.kernel)
        return outputs if self.bias is None else outputs + self.bias


class WordEmbedding(SizedLayer):
    """Looks up each token id's vector, which the paper writes as E 1_w."""

    def __init__(
        self, vocab_size: int, units: int, initial_range: float = 0.1, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        initializer = keras.initializers.RandomUniform(-initial_range, initial_range)
        self.table = self.add_weight((vocab_size, units), initializer, name="table")
        self.mark_built(units)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.table, ids)


class LSTM(SizedLayer):
    """One step of an LSTM, whose caller supplies the input's term.

    The pre-activations lie side by side in a vector of `width`: the input, forget and output gates,
    and then the cell input. Decoders add up the terms that do not depend on the state, so that only
    W_h h is left for the time loop.

    Args:
        inputs: the size of x_t, if it is not `units`.
    """

    GATES, CELL_INPUTS = 3, 1

    def __init__(self, units: int, inputs: int | None = None, name: str | None = None) -> None:
        super().__init__(name=name)
        self.units, self.width = units, (self.GATES + self.CELL_INPUTS) * units
        self.from_input = Linear(inputs or units, self.width, bias=True)
        self.from_hidden = Linear(units, self.width)
        self.mark_built(units)

    def call(
        self, drive: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns h_t and c_t.

        Args:
            drive: [images, rows, width], `from_input(x_t)` plus any term for the image.
            hidden, cell: h_(t-1) and c_(t-1), each [images, rows, units].
        """
        parts = self.GATES + self.CELL_INPUTS
        i, f, o, *z = tf.split(drive + self.from_hidden(hidden), parts, axis=-1)
        cell = tf.sigmoid(i) * self.cell_input(z) + tf.sigmoid(f) * cell
        return tf.sigmoid(o) * tf.tanh(cell), cell

    def cell_input(self, z: list[tf.Tensor]) -> tf.Tensor:
        """Maps the cell input's pre-activations to what the input gate lets into the cell."""
        return tf.tanh(*z)

    def lengthen_memory(self) -> None:
        """Initialises an LSTM that must carry its first state through a whole caption.

        With the usual first weights it halves its memory at each step, and learns to remember
        only slowly.
        """
        self.set_gate_biases(input_gate=0, forget_gate=2)
        kernel = self.from_hidden.kernel
        kernel.assign(3 * keras.initializers.GlorotUniform()(kernel.shape))

    def set_gate_biases(self, input_gate: float, forget_gate: float) -> None:
        """Sets those two gates' biases to constants, and the other biases to zero."""
        assert self.from_input.bias is not None
        others = np.zeros(self.width - 2 * self.units)
        self.from_input.bias.assign([*np.repeat([input_gate, forget_gate], self.units), *others])


class MaxoutLSTM(LSTM):
    """The SCST paper's LSTM, whose cell input is a maxout of two units."""

    CELL_INPUTS = 2

    def cell_input(self, z: list[tf.Tensor]) -> tf.Tensor:
        return tf.maximum(*z)
