"""SmolVLM's encoder: keras-hub's SigLIP without its pooling head, a pixel shuffle and a projection.

keras-hub has no converter for this family, so the publisher's tensors are assigned here.
"""

from pathlib import Path

import keras
import tensorflow as tf

from tfscst.config.encoder import EncoderSettings
from tfscst.features.adapters import Adapter
from tfscst.features.pooling import adaptive_mean_pool
from tfscst.features.scaling import PixelScaling, read_processor_scaling
from tfscst.pretrained.architecture import Architecture
from tfscst.pretrained.model import PretrainedModel

_VISION, _PROJECTION = "model.vision_model", "model.connector.modality_projection.proj"


class SmolVLMAdapter(Adapter):
    """The regions are the vectors that SmolVLM's language model reads in place of a photo."""

    resize = "smolvlm"
    uses_xla = True
    cpu_batch_size = 1  # one photo's attention weights already fill the processor's caches

    @classmethod
    def load_network(cls, folder: Path, settings: EncoderSettings) -> keras.Model:
        return _network(PretrainedModel(folder, settings.preset))

    @classmethod
    def load_scaling(cls, folder: Path) -> PixelScaling:
        return read_processor_scaling(folder)

    def features(self, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        vectors = self.network(pixels, training=False)
        return tf.reduce_mean(vectors, axis=(1, 2)), adaptive_mean_pool(vectors, self.settings.grid)


def _network(model: PretrainedModel) -> keras.Model:
    """Returns a model from scaled pixels to image vectors [batch, grid, grid, size]."""
    from keras_hub.models import SigLIPVisionEncoder  # slow to import

    sizes = model.architecture.vision_config
    siglip = SigLIPVisionEncoder(
        sizes.patch_size,
        sizes.hidden_size,
        sizes.num_hidden_layers,
        sizes.num_attention_heads,
        sizes.intermediate_size,
        layer_norm_epsilon=sizes.layer_norm_eps,
        image_shape=(sizes.image_size, sizes.image_size, 3),
        dtype="float32",
    )
    siglip.post_layer_norm.epsilon = sizes.layer_norm_eps  # keras-hub fixes this one
    size = model.architecture.text_config.hidden_size
    projection = keras.layers.Dense(size, use_bias=False, dtype="float32")
    vectors = projection(_pixel_shuffle(siglip.post_layer_norm.output, model.architecture))
    _load_siglip(siglip, model)
    _load_dense(projection, model, _PROJECTION, projection.kernel.shape[0])
    return keras.Model(siglip.input["images"], vectors)


def _pixel_shuffle(patches: keras.KerasTensor, architecture: Architecture) -> keras.KerasTensor:
    """Joins each square of patches [batch, patches, size] into one vector, row by row."""
    grid, factor, size = architecture.grid, architecture.scale_factor, patches.shape[-1]
    squares = keras.ops.reshape(patches, (-1, grid, factor, grid, factor * size))
    squares = keras.ops.transpose(squares, (0, 1, 3, 2, 4))
    return keras.ops.reshape(squares, (-1, grid, grid, factor * factor * size))


def _load_siglip(siglip: keras.Model, model: PretrainedModel) -> None:
    def assign(weight: keras.Variable, name: str) -> None:
        weight.assign(model.tensor(f"{_VISION}.{name}", weight.shape))

    size, patches = siglip.hidden_dim, siglip.embedding.patch_embedding
    shape = (size, 3, siglip.patch_size, siglip.patch_size)
    kernel = model.tensor(f"{_VISION}.embeddings.patch_embedding.weight", shape)
    patches.kernel.assign(kernel.transpose(2, 3, 1, 0))
    assign(patches.bias, "embeddings.patch_embedding.bias")
    assign(siglip.embedding.position_embedding.embeddings, "embeddings.position_embedding.weight")

    norms = {"post_layernorm": siglip.post_layer_norm}
    for index, layer in enumerate(siglip.encoder_layers):
        path, attention = f"encoder.layers.{index}", layer.self_attn
        norms |= {
            f"{path}.layer_norm1": layer.layer_norm1,
            f"{path}.layer_norm2": layer.layer_norm2,
        }
        for name, dense, inputs in (
            ("self_attn.q_proj", attention.query_dense, size),
            ("self_attn.k_proj", attention.key_dense, size),
            ("self_attn.v_proj", attention.value_dense, size),
            ("self_attn.out_proj", attention.output_dense, size),
            ("mlp.fc1", layer.mlp.fc1, size),
            ("mlp.fc2", layer.mlp.fc2, siglip.intermediate_dim),
        ):
            _load_dense(dense, model, f"{_VISION}.{path}.{name}", inputs)
    for name, norm in norms.items():
        assign(norm.gamma, f"{name}.weight")
        assign(norm.beta, f"{name}.bias")


def _load_dense(layer: keras.Layer, model: PretrainedModel, name: str, inputs: int) -> None:
    """Assigns a matrix that is stored as [outputs, inputs]. The kernel may split either by head."""
    outputs = layer.kernel.shape.num_elements() // inputs
    kernel = model.tensor(f"{name}.weight", (outputs, inputs))
    layer.kernel.assign(kernel.T.reshape(layer.kernel.shape))
    if layer.bias is not None:
        layer.bias.assign(model.tensor(f"{name}.bias", (outputs,)).reshape(layer.bias.shape))
