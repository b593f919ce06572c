"""Small decoders, and the plainest way to run one: a Python loop that TensorFlow differentiates.

Here, tensors of words are [positions, images, rows].
"""

from functools import partial
from itertools import product

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfscst import FC, AoA, Att2all, Att2in, Captioner, Decoder, Step, Transformer, UpDown
from tfscst.models.captions import Captions
from tfscst.models.decoder import encode
from tfscst.models.randomness import TokenDropout, with_dropout
from tfscst.models.smolvlm.decoder import PretrainedDecoder
from tfscst.models.tensors import IMPOSSIBLE
from tfscst.text.vocabulary import BOS, EOS, PAD, WORD_TOKENS

FEATURE_SIZE, REGIONS, UNITS = 7, 4, 6


class UsersGRU(Decoder):
    """A user's decoder, which knows nothing of the shared layers."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.table = keras.layers.Embedding(self.words, self.units)
        self.project = keras.layers.Dense(self.units)
        self.cell = keras.layers.GRUCell(self.units)
        self.out = keras.layers.Dense(self.words)
        self.table.build()
        self.project.build((None, self.feature_size))
        self.cell.build((None, self.units))
        self.out.build((None, self.units))

    def prepare(self, features):
        return self.project(features.mean)

    def embed(self, words):
        return self.table(words)

    def start(self, image, hidden):
        return hidden

    def step(self, image, state, word):
        flat = [tf.reshape(tensor, [-1, self.units]) for tensor in (word + image[:, None], state)]
        hidden = tf.reshape(self.cell(flat[0], [flat[1]])[0], tf.shape(state))
        return Step(hidden, hidden, hidden)

    def logits(self, output, keep):
        return self.out(output * keep)


class UsersStack(Decoder):
    """A user's decoder with an integer position, layers in a list, and dropout inside its step."""

    def __init__(self, *args, blocks=2, **kwargs):
        super().__init__(*args, **kwargs)
        self.table = keras.layers.Embedding(self.words, self.units)
        self.positions = keras.layers.Embedding(32, self.units)
        self.project = keras.layers.Dense(self.units, activation="tanh")
        self.blocks = [keras.layers.Dense(self.units, activation="tanh") for _ in range(blocks)]
        self.out = keras.layers.Dense(self.words)
        self.table.build((None,))
        self.positions.build((None,))
        self.project.build((None, self.feature_size))
        for layer in (*self.blocks, self.out):
            layer.build((None, self.units))

    def prepare(self, features):
        return self.project(features.mean)

    def embed(self, words):
        return self.table(words)

    def start(self, image, hidden):
        return {"hidden": hidden, "position": tf.zeros(tf.shape(hidden)[:2], tf.int32)}

    def step(self, image, state, word, dropout):
        hidden = state["hidden"] + word + self.positions(state["position"])
        for block in self.blocks:
            hidden = dropout(block(hidden + image[:, None]), self.dropout)
        return Step({"hidden": hidden, "position": state["position"] + 1}, hidden, hidden)

    def logits(self, output, keep):
        return self.out(output * keep)


class TinyPretrained(PretrainedDecoder):
    """The pretrained captioner's decoder, which is as wide as the features."""

    def __init__(self, words, feature_size, locations, units, dropout, **kwargs):
        sizes = {"layers": 2, "heads": 4, "key_value_heads": 2, "head_units": 2}
        sizes |= {"feedforward_units": 5, "norm_epsilon": 1e-5, "rope_base": 10}
        prefix = {"before_image": [4], "after_image": [5, 6], "image_layer": True}
        options = {"sizes": sizes, "lora_rank": 2} | prefix | kwargs
        super().__init__(words, feature_size, locations, feature_size, dropout, **options)


class Bigrams(Decoder):
    """Takes each word's successors and their probabilities from a dictionary."""

    def __init__(self, successors):
        super().__init__(words=10, feature_size=7, units=1)
        table = np.full((10, 10), IMPOSSIBLE, "f4")
        for word, following in successors.items():
            table[word, list(following)] = np.log(list(following.values()))
        self.table = tf.constant(table)

    def prepare(self, features):
        return features.mean

    def embed(self, words):
        return tf.gather(self.table, words)

    def start(self, image, hidden):
        return hidden

    def step(self, image, state, word):
        return Step(state, word, state)

    def logits(self, output, keep):
        return output


LSTMS = (FC, Att2in, Att2all, UpDown, AoA)
SHIPPED = (*LSTMS, Transformer)
EVERY_KIND = (*SHIPPED, TinyPretrained, UsersGRU, UsersStack)
TRANSFORMER_SIZES = {"layers": 2, "encoder_layers": 1, "heads": 2, "feedforward_units": 7}
_SIZES = {Transformer: TRANSFORMER_SIZES, AoA: {"heads": 2}}
WITH_OPTIONS = [
    pytest.param(partial(FC, global_feature=True), id="FC+"),
    pytest.param(partial(Att2all, global_feature=True, drop_attended=True), id="Att2all+"),
]


def tiny(kind, words=9, dropout=0.25, seed=0, role=lambda decoder: decoder, **options):
    """No weight is left at zero or one, where a term that is missing would not show."""
    for family, sizes in _SIZES.items():
        if isinstance(kind, type) and issubclass(kind, family):
            options = sizes | options
    options |= {"feature_size": FEATURE_SIZE, "locations": REGIONS, "units": UNITS}
    decoder = role(kind(words=words, dropout=dropout, **options))
    rng, scale = np.random.default_rng(seed), 0.4 if kind is AoA else 0.7  # or its gates saturate
    for weight in decoder.weights:
        if weight.dtype == "float32":
            # Large biases would drown the inputs, and then every caption would be the same.
            is_offset = weight.name in ("bias", "beta", "word_prior")
            values = rng.normal(0, 0.1 if is_offset else scale, weight.shape)
            weight.assign(1 + values / 3 if weight.name == "gamma" else values)
    return decoder


def features(images, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "mean": rng.normal(size=(images, FEATURE_SIZE)).astype("f4"),
        "regions": rng.normal(size=(images, REGIONS, FEATURE_SIZE)).astype("f4"),
        "region_count": (REGIONS - np.arange(images) % 3).astype("i4"),
    }


def padded(captions, length):
    """Turns a list of captions for each image into ids [images, rows, length]."""
    ids = np.full((len(captions), max(map(len, captions)), length), PAD, np.int32)
    for image, rows in enumerate(captions):
        for row, caption in enumerate(rows):
            ids[image, row, : len(caption)] = caption
    return ids


def every_caption():
    """Three words and a limit of three give 40 captions: ids [positions, 40, 1]."""
    captions = [
        [*words, EOS][:3] for length in range(4) for words in product((4, 5, 6), repeat=length)
    ]
    return padded([[caption] for caption in captions], 3).transpose(2, 0, 1)


def plain_steps(decoder, batch, words, rng=None):
    """Returns the `Step` of reading BOS, and then each of `words` but the last."""
    (positions, _, rows), (image, state) = words.shape, encode(decoder, batch, rng)
    state = tf.nest.map_structure(lambda tensor: tf.repeat(tensor, rows, axis=1), state)
    dropout = TokenDropout.draw(decoder, rng, rows, positions) if rng else TokenDropout()
    steps = []
    for position, previous in enumerate([np.full(words.shape[1:], BOS), *words[:-1]]):
        step = with_dropout(decoder.step, dropout.at(position))
        steps.append(step(image, state, decoder.embed(tf.constant(previous, tf.int32))))
        state = steps[-1].state
    return steps


def plain_logits(decoder, batch, words, rng=None):
    """Returns the logits [positions, images, rows, words] of reading BOS and then `words`."""
    positions, _, rows = words.shape
    masks = TokenDropout.draw(decoder, rng, rows, positions).output_masks if rng else None
    return tf.stack(
        [
            decoder.logits(step.output, 1.0 if masks is None else masks[:, :, position])
            + decoder.word_prior
            for position, step in enumerate(plain_steps(decoder, batch, words, rng))
        ]
    )


def plain_state_losses(student, teacher, batch, words, rng=None):
    """Returns L_t [1 + positions, images, rows]: at the start, after BOS, and after each word."""
    rows, tensors = words.shape[2], as_tensors(batch)
    ours, theirs = (
        tf.stack(
            [
                tf.repeat(decoder.initial_hidden(tensors), rows, axis=1),
                *(step.hidden for step in plain_steps(decoder, tensors, words, own_rng)),
            ]
        )
        for decoder, own_rng in ((student, rng), (teacher, None))
    )
    exists = np.concatenate([words[:1], words]) != PAD
    return tf.where(exists, tf.reduce_sum((ours - tf.stop_gradient(theirs)) ** 2, axis=-1), 0.0)


def ban(logits):
    return logits - 1e9 * np.isin(np.arange(logits.shape[-1]), WORD_TOKENS.banned).astype("f4")


def caption_log_probability(logits, words):
    """Sums log p over each caption's tokens: [images, rows]."""
    chosen = tf.gather(tf.nn.log_softmax(logits), words, batch_dims=3)
    return tf.reduce_sum(tf.where(words != PAD, chosen, 0.0), axis=0)


def plain_greedy(decoder, batch, length):
    """Returns ids [positions, images, 1], before anything after EOS is cleared."""
    words = np.zeros((length, len(batch["mean"]), 1), np.int32)
    for position in range(length):
        words[position] = np.argmax(ban(plain_logits(decoder, batch, words))[position], axis=-1)
    return words


def as_captions(words):
    """Turns ids [positions, images, rows] into what `Decoder.score` takes."""
    ids = tf.constant(np.transpose(words, (1, 2, 0)), tf.int32)
    return Captions(ids, tf.cast(ids != PAD, tf.float32))


def compiled(decoder, objective, seed=0, **options):
    captioner = Captioner(decoder, seed)
    captioner.compile(keras.optimizers.SGD(1.0), objective, **options)
    return captioner


def as_tensors(batch):
    return {name: tf.constant(value) for name, value in batch.items()}
