"""Computes TensorFlow Addons' answers, in the old environment: python run_addons.py IN OUT"""

import sys

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa


class TableCell(tf.keras.layers.AbstractRNNCell):
    """The toy language model of `test_conformance.py`."""

    def __init__(self, recurrent, to_logits):
        super().__init__()
        self.recurrent, self.to_logits = tf.constant(recurrent), tf.constant(to_logits)

    @property
    def state_size(self):
        return self.recurrent.shape[0]

    @property
    def output_size(self):
        return self.to_logits.shape[1]

    def call(self, word, state):
        state = tf.tanh(word + state @ self.recurrent)
        return state @ self.to_logits + given["bias"], state


def search(width):
    cell, images = TableCell(given["recurrent"], given["to_logits"]), len(given["start"])
    decoder = tfa.seq2seq.BeamSearchDecoder(cell, width, maximum_iterations=int(given["length"]))
    output, state, _ = decoder(
        tf.constant(given["table"]),
        start_tokens=tf.fill([images], int(given["bos"])),
        end_token=int(given["eos"]),
        initial_state=tfa.seq2seq.tile_batch(tf.constant(given["start"]), width),
    )
    return {f"ids_{width}": output.predicted_ids[:, :, 0], f"scores_{width}": state.log_probs[:, 0]}


if __name__ == "__main__":
    given = dict(np.load(sys.argv[1]))
    answers = {"maxout": tfa.layers.Maxout(given["units"].shape[-1] // 2)(given["units"])}
    for grid in given["grids"].tolist():
        answers[f"pooled_{grid}"] = tfa.layers.AdaptiveMaxPooling2D(grid)(given["maps"])
    for width in given["widths"].tolist():
        answers |= search(width)
    np.savez(sys.argv[2], **answers)
