"""Writes the Keras layers of an image or text transformer, with their weights, into an int8 graph.

Tokens are flat, [photos × tokens, size], except where a docstring says otherwise.
"""

from typing import NamedTuple

import keras
import numpy as np

from tfscst.support.int8 import Graph, Value


class Block(NamedTuple):
    """The layers of a transformer block that normalises before attention and before its MLP."""

    attention_norm: keras.layers.LayerNormalization
    attention: keras.layers.MultiHeadAttention
    mlp_norm: keras.layers.LayerNormalization
    mlp: keras.Layer
    """Has the dense layers `fc1` and `fc2`."""
    gelu: str
    """The operator between those two."""
    attention_gain: np.ndarray | float = 1.0
    mlp_gain: np.ndarray | float = 1.0


def patches(graph: Graph, pixels: Value, convolution: keras.layers.Conv2D) -> Value:
    """Embeds pixels [photos, height, width, 3] as [photos, patches, size], in float32."""
    maps = graph.op(
        "Conv",
        graph.op("Transpose", pixels, perm=[0, 3, 1, 2]),
        np.transpose(convolution.kernel.numpy(), [3, 2, 0, 1]),
        convolution.bias.numpy(),
        strides=convolution.strides,
    )
    return graph.op("Transpose", graph.op("Reshape", maps, [0, 0, -1]), perm=[0, 2, 1])


def transformer(
    graph: Graph, tokens: Value, blocks: list[Block], last_norm: keras.layers.LayerNormalization
) -> Value:
    """Maps tokens [photos, tokens, size] through the blocks and the norm, to the same shape."""
    shape = graph.op("Shape", tokens)
    x = graph.op("Flatten", tokens, axis=2)
    for block in blocks:
        normed = norm(graph, x, block.attention_norm)
        attended = attend(graph, block.attention, normed, normed, shape, block.attention_gain)
        x = graph.op("Add", x, attended)
        normed = norm(graph, x, block.mlp_norm)
        x = graph.op("Add", x, mlp(graph, normed, block.mlp, block.gelu, block.mlp_gain))
    return graph.op("Reshape", norm(graph, x, last_norm), shape)


def attend(
    graph: Graph,
    attention: keras.layers.MultiHeadAttention,
    queries: Value,
    tokens: Value,
    shape: Value,
    gain: np.ndarray | float = 1.0,
) -> Value:
    """Has each photo's queries attend to its tokens, whose `shape` is [photos, tokens, size]."""
    size = attention.query_dense.kernel.shape[0]
    photos = graph.op("Slice", shape, [0], [1])
    by_photo = graph.op("Concat", photos, [-1, size], axis=0)
    projected = [
        graph.op("Reshape", dense(graph, x, layer, size), by_photo)
        for x, layer in (
            (queries, attention.query_dense),
            (tokens, attention.key_dense),
            (tokens, attention.value_dense),
        )
    ]
    heads = attention.num_heads
    attended = graph.op("com.microsoft.MultiHeadAttention", *projected, num_heads=heads)
    return dense(graph, graph.op("Flatten", attended, axis=2), attention.output_dense, size, gain)


def mlp(
    graph: Graph, x: Value, layers: keras.Layer, gelu: str, gain: np.ndarray | float = 1.0
) -> Value:
    size, inner = layers.fc1.kernel.shape
    hidden = graph.op(gelu, dense(graph, x, layers.fc1, size))
    return dense(graph, hidden, layers.fc2, inner, gain)


def dense(
    graph: Graph, x: Value, layer: keras.Layer, inputs: int, gain: np.ndarray | float = 1.0
) -> Value:
    """Applies a dense layer of so many `inputs`, without its activation, and then a `gain`."""
    matrix = layer.kernel.numpy().reshape(inputs, -1) * gain
    product = graph.product(x, matrix)
    return graph.op("Add", product, layer.bias.numpy().ravel() * gain)


def norm(graph: Graph, x: Value, layer: keras.layers.LayerNormalization) -> Value:
    weights = layer.gamma.numpy(), layer.beta.numpy()
    return graph.op("LayerNormalization", x, *weights, epsilon=layer.epsilon)
