"""The published model that a pretrained captioner's run builds on, and does not store."""

import hashlib
import math
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from tfscst.config.preflight import check_preset
from tfscst.features.published_weights import PublishedWeights
from tfscst.models.smolvlm.architecture import read_architecture
from tfscst.support import hub
from tfscst.support.files import json_digest
from tfscst.text.subwords import SubwordTokenizer

_TOKENIZER, _PREPROCESSOR = "tokenizer.json", "preprocessor_config.json"


class PretrainedModel(PublishedWeights):
    """A captioner's weights, with its `architecture` and its `tokenizer`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.architecture = read_architecture(folder, name)
        super().__init__(folder, name)
        with self._reading(_TOKENIZER) as path:
            self.tokenizer = SubwordTokenizer(path, self.architecture.text_config.vocab_size)
        with self._reading(_PREPROCESSOR) as path:
            path.stat()

    @classmethod
    def open(cls, name: str) -> Self:
        """Opens a folder, or `hf://OWNER/NAME`. An unsupported model's weights are not fetched."""
        check_preset(name, "decoder.preset")
        read_architecture(hub.find_config(name), name)
        return hub.load_model(name, partial(cls, name=name))

    @property
    def parameter_count(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def digest(self) -> str:
        """A hash of the weights and the tokens, however the files divide them."""
        digest = hashlib.sha256(json_digest(self.tokenizer.vocabulary).encode())
        for tensor in sorted(self.shapes):
            digest.update(self._stored(tensor).tobytes())
        return digest.hexdigest()[:32]
