"""SigLIP's image encoder (Zhai et al. 2023), from a model in transformers' format.

keras-hub has the layers but no converter, so the publisher's tensors are assigned here.
"""

import math
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tfscst.config.settings import EncoderSettings
from tfscst.features import int8_layers
from tfscst.features.adapters import (
    Adapter,
    PixelScaling,
    adaptive_mean_pool,
    mean_pool_in_graph,
    read_processor_scaling,
)
from tfscst.features.published_weights import PublishedWeights, VisionSizes
from tfscst.support.files import read_json
from tfscst.support.hub import CONFIG_FILE
from tfscst.support.int8 import Graph, Value

_VISION = "vision_model"
_TANH_GELU = "com.microsoft.FastGelu"
# A config leaves out the sizes that equal transformers' defaults.
_DEFAULT_SIZES = {"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16}


class SigLIPAdapter(Adapter):
    """The mean feature is the embedding that SigLIP matches with text. Regions average patches."""

    resize = "bicubic"
    uses_xla = True

    @classmethod
    def load_network(cls, folder: Path, settings: EncoderSettings) -> keras.Model:
        config = read_json(folder / CONFIG_FILE).get("vision_config", {})
        weights = PublishedWeights(folder, settings.preset)
        siglip = load_siglip(VisionSizes(**_DEFAULT_SIZES | config), weights, _VISION)
        _load_head(siglip.head, weights, f"{_VISION}.head")
        return keras.Model(siglip.input["images"], [siglip.output, siglip.post_layer_norm.output])

    @classmethod
    def load_scaling(cls, folder: Path) -> PixelScaling:
        return read_processor_scaling(folder)

    def features(self, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pooled, patches = self.network(pixels, training=False)
        side = round(patches.shape[1] ** 0.5)
        patches = tf.reshape(patches, [-1, side, side, patches.shape[-1]])
        return pooled, adaptive_mean_pool(patches, self.settings.grid)

    @property
    def int8_width(self) -> int:
        return self.network.get_layer("embedding").hidden_dim

    def int8_features(self, graph: Graph, pixels: Value) -> tuple[Value, Value]:
        patches = self._int8_patches(graph, pixels)
        head = self.network.get_layer("head")
        shape = graph.op("Shape", patches)
        one_each = graph.op("Concat", graph.op("Slice", shape, [0], [1]), [1], axis=0)
        probes = graph.op("Tile", head.probe.numpy()[0], one_each)
        tokens = graph.op("Flatten", patches, axis=2)
        attended = int8_layers.attend(graph, head.attention, probes, tokens, shape)
        normed = int8_layers.norm(graph, attended, head.layer_norm)
        pooled = graph.op("Add", attended, int8_layers.mlp(graph, normed, head.mlp, _TANH_GELU))
        side = math.isqrt(self.network.output_shape[1][1])
        return pooled, mean_pool_in_graph(graph, patches, side, self.settings.grid)

    def _int8_patches(self, graph: Graph, pixels: Value) -> Value:
        """Writes all the layers before the head, whose result is [batch, patches, size]."""
        embedding = self.network.get_layer("embedding")
        patches = int8_layers.patches(graph, pixels, embedding.patch_embedding)
        tokens = graph.op("Add", patches, embedding.position_embedding.embeddings.numpy())
        return int8_blocks(graph, tokens, self.network)


def load_siglip(sizes: VisionSizes, weights: PublishedWeights, path: str) -> keras.Model:
    """Returns keras-hub's encoder with the tensors under `path`. Its pooling head gets none."""
    from keras_hub.models import SigLIPVisionEncoder  # slow to import

    siglip = SigLIPVisionEncoder(
        patch_size=sizes.patch_size,
        hidden_dim=sizes.hidden_size,
        num_layers=sizes.num_hidden_layers,
        num_heads=sizes.num_attention_heads,
        intermediate_dim=sizes.intermediate_size,
        layer_norm_epsilon=sizes.layer_norm_eps,
        image_shape=(sizes.image_size, sizes.image_size, 3),
        dtype="float32",
    )
    siglip.post_layer_norm.epsilon = sizes.layer_norm_eps  # keras-hub fixes this one
    size = sizes.hidden_size
    patches = siglip.embedding.patch_embedding
    shape = (size, 3, sizes.patch_size, sizes.patch_size)
    kernel = weights.tensor(f"{path}.embeddings.patch_embedding.weight", shape)
    patches.kernel.assign(kernel.transpose(2, 3, 1, 0))
    _load(patches.bias, weights, f"{path}.embeddings.patch_embedding.bias")
    positions = siglip.embedding.position_embedding.embeddings
    _load(positions, weights, f"{path}.embeddings.position_embedding.weight")

    load_blocks(siglip, weights, path, "post_layernorm")
    return siglip


def load_blocks(tower: keras.Model, weights: PublishedWeights, path: str, last_norm: str) -> None:
    """Gives either tower's transformer blocks and last norm their tensors under `path`."""
    size = tower.hidden_dim
    for index, layer in enumerate(tower.encoder_layers):
        name = f"{path}.encoder.layers.{index}"
        attention = layer.self_attn
        _load_norm(layer.layer_norm1, weights, f"{name}.layer_norm1")
        load_dense(attention.query_dense, weights, f"{name}.self_attn.q_proj", size)
        load_dense(attention.key_dense, weights, f"{name}.self_attn.k_proj", size)
        load_dense(attention.value_dense, weights, f"{name}.self_attn.v_proj", size)
        load_dense(attention.output_dense, weights, f"{name}.self_attn.out_proj", size)
        _load_norm(layer.layer_norm2, weights, f"{name}.layer_norm2")
        _load_mlp(layer.mlp, weights, f"{name}.mlp")
    _load_norm(tower.post_layer_norm, weights, f"{path}.{last_norm}")


def int8_blocks(graph: Graph, tokens: Value, tower: keras.Model) -> Value:
    """Writes either tower's blocks and last norm, which map [batch, tokens, size] to the same."""
    blocks = [
        int8_layers.Block(
            layer.layer_norm1, layer.self_attn, layer.layer_norm2, layer.mlp, _TANH_GELU
        )
        for layer in tower.layers
        if layer.name.startswith("encoder_block")
    ]
    return int8_layers.transformer(graph, tokens, blocks, tower.get_layer("post_layer_norm"))


def load_dense(layer: keras.Layer, weights: PublishedWeights, name: str, inputs: int) -> None:
    """Gives a dense layer of so many `inputs` the matrix and any bias under `name`."""
    outputs = layer.kernel.shape.num_elements() // inputs
    bias = None if layer.bias is None else weights.tensor(f"{name}.bias", (outputs,))
    _assign_dense(layer, weights.tensor(f"{name}.weight", (outputs, inputs)), bias)


def _load_head(head: keras.Layer, weights: PublishedWeights, name: str) -> None:
    """Loads the attention pooling, whose three projections are stored as one."""
    size = head.hidden_dim
    attention = head.attention
    matrices = np.split(weights.tensor(f"{name}.attention.in_proj_weight", (3 * size, size)), 3)
    biases = np.split(weights.tensor(f"{name}.attention.in_proj_bias", (3 * size,)), 3)
    layers = attention.query_dense, attention.key_dense, attention.value_dense
    for layer, matrix, bias in zip(layers, matrices, biases, strict=True):
        _assign_dense(layer, matrix, bias)
    load_dense(attention.output_dense, weights, f"{name}.attention.out_proj", size)
    _load(head.probe, weights, f"{name}.probe")
    _load_norm(head.layer_norm, weights, f"{name}.layernorm")
    _load_mlp(head.mlp, weights, f"{name}.mlp")


def _load_mlp(mlp: keras.Layer, weights: PublishedWeights, name: str) -> None:
    load_dense(mlp.fc1, weights, f"{name}.fc1", mlp.hidden_dim)
    load_dense(mlp.fc2, weights, f"{name}.fc2", mlp.intermediate_dim)


def _load_norm(norm: keras.Layer, weights: PublishedWeights, name: str) -> None:
    _load(norm.gamma, weights, f"{name}.weight")
    _load(norm.beta, weights, f"{name}.bias")


def _load(weight: keras.Variable, weights: PublishedWeights, name: str) -> None:
    weight.assign(weights.tensor(name, weight.shape))


def _assign_dense(layer: keras.Layer, matrix: np.ndarray, bias: np.ndarray | None) -> None:
    """Assigns a matrix [outputs, inputs]. The layer's kernel may split either axis by head."""
    layer.kernel.assign(matrix.T.reshape(layer.kernel.shape))
    if bias is not None:
        layer.bias.assign(bias.reshape(layer.bias.shape))
