"""Att2all (Rennie et al. 2017, section 2): Att2in, with the attended feature also entering the
three gates and the output layer."""

from typing import Any

import tensorflow as tf

from tfscst.models.decoder import Step
from tfscst.models.scratch.recurrent.att2in import Att2in
from tfscst.models.scratch.recurrent.layers import MaxoutLSTM
from tfscst.models.tensors import Nest


class Att2all(Att2in):
    """An LSTM that reads the attended feature everywhere.

    Args:
        drop_attended: let dropout act on the attended feature's term in the output layer, too.
        *args, **kwargs: those of `Att2in`.
    """

    image_terms = MaxoutLSTM.GATES + MaxoutLSTM.CELL_INPUTS + 1

    def __init__(self, *args: Any, drop_attended: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._drops_attended = drop_attended

    def step(self, image: Nest, state: Nest, word: tf.Tensor) -> Step:
        hidden, cell = state
        attended, attention = self._attend(image, hidden)
        to_lstm, to_output = tf.split(attended, [self.lstm.width, self.units], axis=-1)
        hidden, cell = self.lstm(word + to_lstm, hidden, cell)
        return Step((hidden, cell), output=(hidden, to_output), hidden=hidden, attention=attention)

    def logits(self, output: Nest, keep: tf.Tensor) -> tf.Tensor:
        hidden, to_output = output
        to_output = to_output * keep if self._drops_attended else to_output
        return self.to_logits(hidden * keep + to_output)  # s_t = W_s (h_t + W_o I_t)
