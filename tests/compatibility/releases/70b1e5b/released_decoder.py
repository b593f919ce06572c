"""A user's decoder, with layers in a list and a layer named `score`."""

import keras
import tensorflow as tf

import tfscst


class Stacked(tfscst.Decoder):
    attends = True
    depth = 2

    def __init__(self, words, feature_size, locations, units, dropout):
        super().__init__(words, feature_size, locations, units, dropout)
        self.table = keras.layers.Embedding(words, units)
        self.project = keras.layers.Dense(units, activation="tanh")
        self.score = keras.layers.Dense(1, use_bias=False)
        self.cells = [keras.layers.GRUCell(units) for _ in range(self.depth)]
        self.out = keras.Sequential([keras.layers.Dense(words)])
        self.table.build()
        self.project.build((None, feature_size))
        for layer in (self.score, *self.cells, self.out):
            layer.build((None, units))

    def prepare(self, features):
        mean, regions, mask = features
        return self.project(mean), self.project(regions), tf.where(mask, 0.0, -1e9)

    def embed(self, words):
        return self.table(words)

    def start(self, image, hidden):
        return tuple(tf.split(hidden, self.depth, axis=-1))

    def step(self, image, state, word):
        mean, regions, bias = image
        scores = self.score(tf.tanh(regions[:, None] + state[0][:, :, None]))[..., 0]
        attention = tf.nn.softmax(scores + bias[:, None])
        inputs, states = word + mean[:, None] + attention @ regions, []
        for cell, previous in zip(self.cells, state, strict=True):
            flat = [tf.reshape(tensor, [-1, self.units]) for tensor in (inputs, previous)]
            inputs = tf.reshape(cell(flat[0], [flat[1]])[0], tf.shape(previous))
            states.append(inputs)
        return tfscst.Step(tuple(states), inputs, tf.concat(states, axis=-1), attention)

    def logits(self, output, keep):
        flat = self.out(tf.reshape(output * keep, [-1, self.units]))
        return tf.reshape(flat, tf.concat([tf.shape(output)[:-1], [self.words]], axis=0))
