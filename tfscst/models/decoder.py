"""The decoder interface. Training, sampling and search are each written once against it.

Each image has several rows (references, samples or beams). States are [images, rows, ...], so an
image's features are never copied for its rows.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfscst.config.decoders import without_hsg
from tfscst.models.backpropagation import Backpropagation
from tfscst.models.captions import Captions, Scored, targets_of
from tfscst.models.dropout import Dropout, TokenDropout, takes_dropout, with_dropout
from tfscst.models.output_layer import score_steps
from tfscst.models.rng import Purpose, StatelessRng
from tfscst.models.saving import SavableDecoder
from tfscst.models.shadowing import unshadowed
from tfscst.models.sized_layer import SizedLayer
from tfscst.models.standardizer import Standardizer
from tfscst.models.stepper import Stepper, recorded_steps
from tfscst.models.tensors import Batch, Nest, shape_of
from tfscst.text.tokenizer import SpecialTokens
from tfscst.text.vocabulary import WORD_TOKENS


class Features(NamedTuple):
    """A batch's standardised features, which `Decoder.prepare` takes."""

    mean: tf.Tensor
    """One vector for each image: [images, feature_size]."""
    regions: tf.Tensor | None
    """[images, regions, feature_size], if the decoder `attends`."""
    mask: tf.Tensor | None
    """[images, regions], false for regions that are padding."""


class EncodedImage(NamedTuple):
    """A batch of images, ready for captions to be generated or scored."""

    context: Nest
    """What `Decoder.prepare` returned: tensors [images, ...]."""
    state: Nest
    """What `Decoder.start` returned: tensors [images, 1, ...]."""


class Step(NamedTuple):
    """What `Decoder.step` returns."""

    state: Nest
    """What the next step takes: tensors [images, rows, ...], of any dtype."""
    output: Nest
    """What `logits` takes: float tensors [images, rows, ...]."""
    hidden: tf.Tensor
    """The states that HSG and the learned baseline read: [images, rows, depth × units]."""
    attention: tf.Tensor | None = None
    """The weight of each region, [images, rows, regions], if the decoder `attends`."""


class InitialState(SizedLayer):
    """Computes the hidden state that a decoder starts from, in place of zeros. HSG has two."""

    attends = False
    """Whether it reads the image's regions."""
    batch_key: str | None = None
    """The key under which a batch may bring the result, which is then not computed."""

    def compute(self, decoder: "Decoder", features: Features, batch: Batch) -> tf.Tensor:
        """Returns the state of each image of the batch: [images, depth × units]."""
        raise NotImplementedError


class Decoder(SavableDecoder):
    """A model of the next token, given an image and the tokens so far.

    A subclass makes and builds its layers in `__init__`, and writes `prepare`, `embed`, `start`,
    `step` and `logits`. If `prepare` or `step` has a further parameter named `dropout`, it is given
    a function `dropout(values, rate)`, which drops units in training only.

    Args:
        words: the size of the vocabulary, with its special tokens.
        feature_size: the size of an image's or a region's feature.
        locations: the number of regions if they form a fixed grid, else None.
        units: the size of the hidden state.
        dropout: the rate of the masks that `logits` is given in training.
        special_tokens: the tokenizer's. The default is that of `Vocabulary`.
        standardize: whether the decoder has weights for the features' mean and scale.
        word_prior: whether it has the weight that `set_word_prior` sets.
        **kwargs: what every Keras model takes, such as `name`.
    """

    attends = False
    """Whether the decoder reads regions. If not, they are never loaded."""
    depth = 1
    """How many vectors of `units` lie side by side in `Step.hidden`."""
    supports_hsg = True
    """Whether `start` begins from its `hidden`, and `Step.hidden` carries it on, as HSG needs."""
    supports_xla = True
    """Whether XLA compiles the decoder. Set it to False if shapes depend on a batch's values."""

    def __init__(
        self,
        words: int,
        feature_size: int,
        locations: int | None = None,
        units: int = 512,
        dropout: float = 0.5,
        *,
        special_tokens: SpecialTokens = WORD_TOKENS,
        standardize: bool = True,
        word_prior: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32"} | kwargs)
        self.words, self.feature_size, self.locations = words, feature_size, locations
        self.units, self.dropout, self.special_tokens = units, dropout, special_tokens
        self.standardize_mean, self.standardize_regions = (
            Standardizer(feature_size, name=f"standardize_{part}") if standardize else None
            for part in ("mean", "regions")
        )
        self.word_prior = None
        if word_prior:
            self.word_prior = self.add_weight((words,), "zeros", trainable=False, name="word_prior")
        self.initial_state: InitialState | None = None
        self.built = True

    def prepare(self, features: Features) -> Nest:
        """Computes, once, all that the steps need of the images: tensors [images, ...]."""
        raise NotImplementedError

    def embed(self, words: tf.Tensor) -> tf.Tensor:
        """Maps token ids [...] to step inputs [..., size]. Do here all that needs only the id."""
        raise NotImplementedError

    def start(self, image: Nest, hidden: tf.Tensor) -> Nest:
        """Returns the state that reads BOS: tensors [images, 1, ...].

        Args:
            image: what `prepare` returned.
            hidden: the initial hidden state, [images, 1, depth × units]. It is zero except in HSG.
        """
        raise NotImplementedError

    def step(self, image: Nest, state: Nest, word: tf.Tensor) -> Step:
        """Reads one embedded token in each row. It must draw no random numbers of its own.

        Args:
            image: what `prepare` returned.
            state: what `start` or the step before returned, as tensors [images, rows, ...].
            word: what `embed` returned, [images, rows, size].
        """
        raise NotImplementedError

    def logits(self, output: Nest, keep: tf.Tensor) -> tf.Tensor:
        """Maps `Step.output`, with any leading axes, to logits [..., words].

        Args:
            keep: a dropout mask [..., units] to multiply the hidden state by. Its mean is 1.
        """
        raise NotImplementedError

    def score(
        self, image: EncodedImage, captions: Captions, targets: tf.Tensor | None = None
    ) -> Scored:
        """Returns each token's log probability, entropy and hidden state, with gradients.

        Every objective trains through this method. This default differentiates a loop over `step`.
        The LSTM decoders and the Transformer override it with something faster.

        Args:
            image: what `encode` returned.
            captions: the tokens to read. Samples are scored under the dropout, temperature and
                banned tokens that they were drawn with.
            targets: the ids to score, [images, rows, positions], if they are not those read.
        """
        stepper = self.make_stepper(image)
        gradient = Backpropagation(stepper, captions, recorded_steps(stepper, captions))
        return score_steps(self, gradient.differentiable_steps(), captions, targets)

    def make_stepper(self, image: EncodedImage) -> Stepper:
        """Returns what the decoding loop runs this decoder through, without a gradient."""
        return Stepper(self, image)

    def merge_adapters(self) -> None:
        """Folds any LoRA adapters into their matrices, once the decoder will only caption."""

    def call(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Returns the logits of reading a batch's captions: [images, captions, positions, words].

        The batch is as for `Captioner`. With `training`, each call draws new dropout masks.
        """
        targets, images = targets_of(batch, self), shape_of(batch["mean"])[0]
        step = tf.random.uniform([], maxval=2**31 - 1, dtype=tf.int32)
        rng = StatelessRng(0, step, tf.range(images), bool(training))
        dropout = TokenDropout.draw(self, rng, *targets.ids.shape[1:])
        image = encode(self, batch, rng)
        output = unshadowed(self).score(image, targets._replace(dropout=dropout)).output
        mask = tf.ones([self.units]) if dropout.output_masks is None else dropout.output_masks
        return self.logits_with_prior(output, mask)

    def logits_with_prior(self, output: Nest, keep: tf.Tensor) -> tf.Tensor:
        """Returns `logits` plus the word prior, which is zero until `set_word_prior` is called."""
        logits = self.logits(output, keep)
        return logits if self.word_prior is None else logits + self.word_prior

    def set_word_prior(self, counts: np.ndarray) -> None:
        """Adds the log frequencies of `counts` [words] to every step's logits.

        Otherwise training begins by saturating the hidden state, just to express them.
        """
        if self.word_prior is None:
            raise ValueError("This decoder was made with word_prior=False.")
        self.word_prior.assign(np.log((counts + 1) / np.sum(counts + 1)))

    @property
    def reads_regions(self) -> bool:
        """Whether batches must hold regions, for the decoder or for its initial state."""
        return self.attends or (self.initial_state is not None and self.initial_state.attends)

    def begin(
        self, batch: Batch, hidden: tf.Tensor | None = None, dropout: Dropout | None = None
    ) -> EncodedImage:
        """Runs `prepare` and `start` on a batch. `hidden` replaces `initial_hidden(batch)`."""
        prepare = with_dropout(self.prepare, dropout or Dropout())
        context = prepare(self._features(batch, self.attends))
        hidden = self.initial_hidden(batch) if hidden is None else hidden
        return EncodedImage(context, self.start(context, hidden))

    def initial_hidden(self, batch: Batch) -> tf.Tensor:
        """Returns what `start` takes, [images, 1, depth × units]: zeros, except in HSG."""
        if self.initial_state is None:
            return tf.zeros([shape_of(batch["mean"])[0], 1, self.depth * self.units])
        if (key := self.initial_state.batch_key) and key in batch:
            return batch[key][:, None]
        features = self._features(batch, self.initial_state.attends)
        return self.initial_state.compute(self, features, batch)[:, None]

    def set_initial_state(self, layer: InitialState) -> None:
        """Has the decoder start from what `layer` computes, as HSG's teacher and student do."""
        if not self.supports_hsg:
            raise ValueError(without_hsg(type(self).__name__))
        if self.initial_state is not None:
            raise ValueError("This decoder is a teacher or a student already. Give a new one.")
        self.initial_state = layer

    def _features(self, batch: Batch, with_regions: bool) -> Features:
        def read(name: str, standardize: keras.layers.Layer | None) -> tf.Tensor:
            values = tf.cast(batch[name], tf.float32)
            return values if standardize is None else standardize(values)

        mean = read("mean", self.standardize_mean)
        if not with_regions:
            return Features(mean, None, None)
        regions = read("regions", self.standardize_regions)
        images, most, _ = shape_of(regions)
        count = batch.get("region_count", tf.fill([images], most))
        return Features(mean, regions, tf.sequence_mask(count, most))


def encode(decoder: Decoder, batch: Batch, rng: StatelessRng | None = None) -> EncodedImage:
    """Prepares a batch's images for generating and scoring. `rng` adds training's dropout."""
    keys = None
    if rng is not None and rng.training and takes_dropout(decoder.prepare):
        keys = rng.bits(Purpose.IMAGE_DROPOUT, 1, 1)[:, 0, 0]
    return EncodedImage(*with_dropout(decoder.begin, Dropout(keys))(batch))
