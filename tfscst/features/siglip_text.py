"""SigLIP's text encoder, which embeds a caption in the space of the image's mean feature."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, Self

import keras
import numpy as np
import regex
import tensorflow as tf
import tokenizers
from pydantic import BaseModel, PositiveFloat, PositiveInt

from tfscst.features import int8_layers
from tfscst.features.published_weights import PublishedWeights
from tfscst.features.siglip import int8_blocks, load_blocks, load_dense
from tfscst.support import hub
from tfscst.support.cache_folder import change_stamp
from tfscst.support.files import read_json
from tfscst.support.int8 import Graph, cached_session

_TEXT = "text_model"
_PUNCTUATION = regex.compile(r"[\p{P}--['-]]", regex.V1)


class TextSizes(BaseModel):
    """The `text_config` of transformers' `config.json`, which leaves out these defaults."""

    vocab_size: PositiveInt = 32_000
    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: PositiveInt = 12
    num_attention_heads: PositiveInt = 12
    max_position_embeddings: PositiveInt = 64
    layer_norm_eps: PositiveFloat = 1e-6
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"


def as_read(caption: str) -> str:
    """Returns a caption as SigLIP was trained on text: in lower case, without punctuation."""
    return " ".join(_PUNCTUATION.sub(" ", caption.lower()).split())


class TextEncoder(PublishedWeights):
    """The text tower of a SigLIP or SigLIP 2. Its network is built when it is first needed.

    Args:
        precision: `int8` or `float32`.
    """

    def __init__(self, folder: Path, name: str, precision: str) -> None:
        super().__init__(folder, name)
        self.precision = precision
        self.sizes = TextSizes(**read_json(folder / hub.CONFIG_FILE).get("text_config", {}))
        with self._reading("tokenizer_config.json") as path:
            self._pad_token = read_json(path)["pad_token"]
        with self._reading("tokenizer.json") as path:
            path.stat()

    @classmethod
    def open(cls, name: str, precision: str) -> Self:
        return hub.load_model(name, partial(cls, name=name, precision=precision))

    def token_ids(self, caption: str) -> list[int]:
        """Returns a caption's ids with EOS, cut or padded to the one length that SigLIP reads."""
        length = self.sizes.max_position_embeddings
        ids = self._tokenizer.encode(as_read(caption), encode_special_tokens=True).ids
        if len(ids) > length:
            return [*ids[: length - 1], ids[-1]]
        pad = self._tokenizer.token_to_id(self._pad_token)
        assert pad is not None
        return [*ids, *[pad] * (length - len(ids))]

    def embed(self, captions: Sequence[str]) -> np.ndarray:
        """Returns the captions' embeddings, [captions, size]."""
        ids = np.array(list(map(self.token_ids, captions)))
        distinct, places = np.unique(ids, return_inverse=True)
        # SigLIP 2's table of tokens would take 0.8 GB, so it stays on disk.
        shape = (self.sizes.vocab_size, self.sizes.hidden_size)
        rows = self.rows(f"{_TEXT}.embeddings.token_embedding.weight", shape, distinct.tolist())
        shape = (ids.shape[1], self.sizes.hidden_size)
        positions = self.tensor(f"{_TEXT}.embeddings.position_embedding.weight", shape)
        return np.asarray(self._network(rows[places.reshape(ids.shape)] + positions))

    @cached_property
    def _tokenizer(self) -> "tokenizers.CompiledTokenizer":
        with self._reading("tokenizer.json") as path:
            return tokenizers.Tokenizer.from_file(path).compile()

    @cached_property
    def _network(self) -> Callable[[np.ndarray], np.ndarray]:
        """Maps embedded tokens [captions, positions, size] to [captions, size]."""
        if self.precision == "int8":
            stamps = [(str(path), change_stamp(path)) for path in hub.model_files(self.folder)]
            session = cached_session([_TEXT, stamps], self._int8_graph)
            return lambda tokens: session(tokens=tokens)["embeddings"]
        tower = self._tower()

        def network(tokens: tf.Tensor) -> tf.Tensor:
            for block in tower.encoder_layers:
                tokens = block(tokens)
            return tower.head(tower.post_layer_norm(tokens[:, -1]))

        return tf.function(network, autograph=False, reduce_retracing=True)

    def _int8_graph(self) -> bytes:
        tower = self._tower()
        graph = Graph()
        tokens = int8_blocks(graph, graph.input("tokens", 3), tower)
        last = graph.op("Gather", tokens, -1, axis=1)
        embeddings = int8_layers.dense(graph, last, tower.head, tower.hidden_dim)
        return graph.finish({"embeddings": embeddings})

    def _tower(self) -> keras.Model:
        """Returns keras-hub's encoder with the publisher's tensors, but for the embeddings."""
        from keras_hub.models import SigLIPTextEncoder  # slow to import

        sizes = self.sizes
        tower = SigLIPTextEncoder(
            vocabulary_size=1,
            embedding_dim=sizes.hidden_size,
            hidden_dim=sizes.hidden_size,
            num_layers=sizes.num_hidden_layers,
            num_heads=sizes.num_attention_heads,
            intermediate_dim=sizes.intermediate_size,
            layer_norm_epsilon=sizes.layer_norm_eps,
            max_sequence_length=sizes.max_position_embeddings,
            dtype="float32",
        )
        load_blocks(tower, self, _TEXT, "final_layer_norm")
        load_dense(tower.head, self, f"{_TEXT}.head", sizes.hidden_size)
        return tower
