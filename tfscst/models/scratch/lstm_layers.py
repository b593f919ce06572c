"""The base class and the layers that the LSTM decoders share."""

from functools import partial
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfscst.models.decoder import Decoder
from tfscst.models.layers import SizedLayer
from tfscst.models.skipping import RowSkipper, SelectedRows
from tfscst.models.stepper import EncodedImage, Stepper, step_product
from tfscst.models.tensors import IMPOSSIBLE, Nest, sources_of, with_gradient

_MOST_WIDENING = 2  # regions are projected in advance if that at most doubles their size
_DISTINCT_SHARES = (0.2, 0.35, 0.6)  # the compiled counts of distinct ids, as shares of the tokens


class RecurrentDecoder(Decoder):
    """A decoder with the layers `embedding`, `lstm` and `to_logits`, which a subclass makes.

    Its `embed` includes the costly product with the LSTM's input weights.
    """

    def embed(self, token_ids: tf.Tensor) -> tf.Tensor:
        return self.lstm.from_input(self.embedding(token_ids))

    def logits(self, output: Nest, dropout_mask: tf.Tensor) -> tf.Tensor:
        return self.to_logits(output * dropout_mask)  # s_t = W_s h_t

    def make_stepper(self, image: EncodedImage) -> Stepper:
        return _DistinctIdStepper(self, image)


class _DistinctIdStepper(Stepper):
    """Embeds each distinct id of a batch once. A real batch has each about three times."""

    def embed(self, token_ids: tf.Tensor) -> tf.Tensor:
        embedded = self.decoder.embed(token_ids)  # if ids are skipped, only its shape is used
        skipper = self._skipper(token_ids, embedded)
        if skipper.smaller_sizes:
            embedded = skipper.run(lambda ids: tf.gather(self._table(ids), ids.place_of(token_ids)))
        return tf.stop_gradient(embedded)

    def embed_for_gradient(self, token_ids: tf.Tensor) -> tf.Tensor:
        """Sums the gradient by id, before it goes through any product."""
        embedded = self.decoder.embed(token_ids)
        skipper = self._skipper(token_ids, embedded)
        if not skipper.smaller_sizes:
            return embedded
        weights = sources_of(lambda: self.decoder.embed(token_ids), self.decoder)

        def gradients(upstream: tf.Tensor, ids: SelectedRows) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                table = self._table(ids)
            by_id = tf.math.unsorted_segment_sum(upstream, ids.place_of(token_ids), table.shape[0])
            return list(map(tf.convert_to_tensor, tape.gradient(table, weights, by_id)))

        return with_gradient(
            embedded, weights, lambda upstream: skipper.run(partial(gradients, upstream))
        )

    def _table(self, ids: SelectedRows) -> tf.Tensor:
        return self.decoder.embed(ids.take(tf.range(self.decoder.words)))

    def _skipper(self, token_ids: tf.Tensor, embedded: tf.Tensor) -> RowSkipper:
        """Treats the vocabulary as rows, of which those that occur in `token_ids` are needed."""
        ones = tf.ones_like(token_ids)
        occurs = tf.math.unsorted_segment_max(ones, token_ids, self.decoder.words) > 0
        num_tokens = token_ids.shape.num_elements()
        shares = _DISTINCT_SHARES if num_tokens else ()
        return RowSkipper(occurs, self.decoder.units * embedded.shape[-1], shares, most=num_tokens)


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

    def call(self, token_ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.table, token_ids)


class LSTM(SizedLayer):
    """One step of an LSTM, whose caller supplies the input's term.

    The pre-activations lie side by side in a vector of `width`: the input, forget and output gates,
    and then the cell input. Decoders add up the terms that do not depend on the state, so that only
    W_h h is left for the time loop.

    Args:
        inputs: the size of x_t, if it is not `units`.
    """

    GATES = 3
    CELL_INPUTS = 1

    def __init__(self, units: int, inputs: int | None = None, name: str | None = None) -> None:
        super().__init__(name=name)
        self.units = units
        self.width = (self.GATES + self.CELL_INPUTS) * units
        self.from_input = Linear(inputs or units, self.width, bias=True)
        self.from_hidden = Linear(units, self.width)
        self.mark_built(units)

    def call(
        self, input_term: tf.Tensor, hidden: tf.Tensor, cell: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns h_t and c_t.

        Args:
            input_term: [images, rows, width], `from_input(x_t)` plus any term for the image.
            hidden, cell: h_(t-1) and c_(t-1), each [images, rows, units].
        """
        parts = self.GATES + self.CELL_INPUTS
        i, f, o, *z = tf.split(input_term + self.from_hidden(hidden), parts, axis=-1)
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


class Regions(NamedTuple):
    """What attention needs of an image, computed once for all of its captions and steps."""

    keys: tf.Tensor
    """W_aI I_i + b: [images, regions, units]."""
    values: tf.Tensor
    """W_I I_i [images, regions, outputs], or I_i itself if attention projects I_t instead."""
    bias: tf.Tensor
    """b_α, or a large negative number where a region is padding: [images, regions]."""


class Attention(SizedLayer):
    """Computes W_I I_t, where I_t = Σ_i α_i I_i is the attended feature.

    Decoders only ever use I_t through a linear map, and W_I Σ_i α_i I_i = Σ_i α_i W_I I_i. So the
    map is applied to the regions, in one large product, and not to I_t at every step. Only where
    that would make the regions much wider, and every step's sum slower, is I_t projected instead.

    Args:
        feature_size: the size of a region's feature.
        units: the size of the hidden state and of the attention layer.
        outputs: the size of W_I I_t.
        num_regions: the size of a fixed grid, each of whose regions gets a bias; else None.
    """

    def __init__(
        self, feature_size: int, units: int, outputs: int, num_regions: int | None
    ) -> None:
        super().__init__(name="attention")
        self.to_key = Linear(feature_size, units, bias=True)
        self.to_value = Linear(feature_size, outputs)
        self.to_query = Linear(units, units)
        self.score = self.add_weight((units,), "glorot_uniform", name="score")
        self.location_bias = None
        if num_regions:
            self.location_bias = self.add_weight((num_regions,), "zeros", name="location_bias")
        self._projects_regions = outputs <= _MOST_WIDENING * feature_size
        self.mark_built(outputs)

    def prepare(self, regions: tf.Tensor, mask: tf.Tensor) -> Regions:
        """Projects regions [images, regions, size], given their mask [images, regions]."""
        bias = tf.where(mask, 0.0 if self.location_bias is None else self.location_bias, IMPOSSIBLE)
        values = self.to_value(regions) if self._projects_regions else regions
        return Regions(self.to_key(regions), values, bias)

    def call(self, regions: Regions, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Maps h [images, rows, units] to W_I I_t [.., outputs] and α_t [.., regions]."""
        joint = tf.tanh(regions.keys[:, None] + self.to_query(hidden)[:, :, None])
        scores = tf.tensordot(joint, self.score, axes=1)
        weights = tf.nn.softmax(scores + regions.bias[:, None])
        attended = step_product(weights, regions.values)
        return (attended if self._projects_regions else self.to_value(attended)), weights
