"""Small decoders, and the plainest way to run one: a Python loop that TensorFlow differentiates."""

from itertools import product

import keras
import numpy as np
import tensorflow as tf

from tfscst import FC, Att2all, Att2in, Captioner, Decoder, Step, UpDown
from tfscst.text.vocabulary import BOS, EOS, NEVER_GENERATED, PAD

FEATURE_SIZE, REGIONS, UNITS = 6, 4, 5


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
        flat = [tf.reshape(it, [-1, self.units]) for it in (word + image[:, None], state)]
        hidden = tf.reshape(self.cell(flat[0], [flat[1]])[0], tf.shape(state))
        return Step(hidden, hidden, hidden)

    def logits(self, output, keep):
        return self.out(output * keep)


PUBLISHED = (FC, Att2in, Att2all, UpDown)


def tiny(kind, words=9, dropout=0.25, seed=0, role=lambda decoder: decoder):
    """No weight is left at zero or one, where a term that is missing would not show."""
    decoder = role(kind(words, FEATURE_SIZE, REGIONS, UNITS, dropout))
    chance = np.random.default_rng(seed)
    for weight in decoder.weights:
        if weight.dtype == "float32":
            weight.assign(chance.normal(0, 0.7, weight.shape))
    return decoder


def features(images, seed=0):
    chance = np.random.default_rng(seed)
    return {
        "mean": chance.normal(size=(images, FEATURE_SIZE)).astype("f4"),
        "regions": chance.normal(size=(images, REGIONS, FEATURE_SIZE)).astype("f4"),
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


def plain_steps(decoder, batch, words):
    """Returns the `Step` of reading BOS, and then each of `words` but the last."""
    image, state = decoder.begin(batch)
    state = tf.nest.map_structure(lambda it: tf.repeat(it, words.shape[2], axis=1), state)
    steps = []
    for previous in [np.full(words.shape[1:], BOS), *words[:-1]]:
        steps.append(decoder.step(image, state, decoder.embed(tf.constant(previous, tf.int32))))
        state = steps[-1].state
    return steps


def plain_logits(decoder, batch, words, keep=None):
    """Returns the logits [positions, images, rows, words] of reading BOS and then `words`."""
    return tf.stack(
        [
            decoder.logits(step.output, 1.0 if keep is None else keep[position])
            + decoder.word_prior
            for position, step in enumerate(plain_steps(decoder, batch, words))
        ]
    )


def plain_state_losses(student, teacher, batch, words):
    """Returns L_t [1 + positions, images, rows]: at the start, after BOS, and after each word."""
    rows, tensors = words.shape[2], as_tensors(batch)
    ours, theirs = (
        tf.stack(
            [
                tf.repeat(decoder.initial_hidden(tensors), rows, axis=1),
                *(step.hidden for step in plain_steps(decoder, tensors, words)),
            ]
        )
        for decoder in (student, teacher)
    )
    exists = np.concatenate([words[:1], words]) != PAD
    return tf.where(exists, tf.reduce_sum((ours - tf.stop_gradient(theirs)) ** 2, axis=-1), 0.0)


def ban(logits):
    return logits - 1e9 * np.isin(np.arange(logits.shape[-1]), NEVER_GENERATED).astype("f4")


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


def compiled(decoder, objective, seed=0, **options):
    captioner = Captioner(decoder, seed)
    captioner.compile(keras.optimizers.SGD(1.0), objective, **options)
    return captioner


def as_tensors(batch):
    return {name: tf.constant(value) for name, value in batch.items()}
