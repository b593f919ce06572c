"""`match`: the cosine similarity of a photo and a caption, as SigLIP 2 embeds them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import regex

from tfscst.config.settings import Config, EncoderSettings
from tfscst.data.examples import Example, too_many_lost
from tfscst.features.cache import CachedFeatures, FeatureCache, PhotoFeatures
from tfscst.features.extraction import cached_features
from tfscst.features.published_weights import VisionSizes
from tfscst.features.source import Source
from tfscst.runs.summary import at_unit_length
from tfscst.support import int8
from tfscst.support.backend import load_tensorflow
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError
from tfscst.support.files import json_digest, read_json
from tfscst.support.hub import CONFIG_FILE, find_config, without_revision
from tfscst.support.terminal import progress

if TYPE_CHECKING:
    from tfscst.features.siglip_text import TextEncoder

MATCH_ENCODER = EncoderSettings(preset="hf://google/siglip2-base-patch16-224", grid=7)
"""It is the encoder of the config `auto`, so the features that `fit` has cached serve again."""
_SCRIPTS = ["Latin", "Cyrillic", "Greek", "Arabic", "Hebrew", "Han", "Hiragana", "Katakana"]
_SCRIPTS += ["Hangul", "Thai", "Devanagari", "Bengali"]
_KNOWN_LETTER = regex.compile("[" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "]")
_PIXELS_A_REGION = 32
_CAPTIONS_A_BATCH = 8
_CAPTIONS_A_SHARD = 512
_MOST_REMEMBERED = 100_000


def check_judgeable(captions: Iterable[str]) -> None:
    """Raises `InputError` if more than a few captions are in scripts that `match` cannot read."""
    distinct = list(dict.fromkeys(captions))
    unread = [
        caption
        for caption in distinct
        if 2 * len(_KNOWN_LETTER.findall(caption)) < sum(map(str.isalpha, caption))
    ]
    if unread and too_many_lost(unread, len(distinct)):
        raise InputError(
            f"match cannot read {len(unread):,} of these {len(distinct):,} captions, such as "
            f"{unread[0]!r:.60}. It knows these scripts only: {', '.join(_SCRIPTS)}. Leave it out."
        )


def check_has_photos(features: str | None) -> None:
    """Raises `InputError` if these ready-made features stand in for the photos."""
    if features:
        raise InputError("match looks at photos, and not at ready-made features. Leave it out.")


def _at_its_own_size(preset: str) -> EncoderSettings:
    """Returns a SigLIP's settings, with the shipped configs' grid so that it shares features."""
    config = read_json(find_config(preset) / CONFIG_FILE)
    side = VisionSizes(**config.get("vision_config", {})).image_size
    return EncoderSettings(preset=preset, image_size=side, grid=side // _PIXELS_A_REGION)


class Matcher:
    """Embeds photos and captions at unit length, so that the product of two is their `match`.

    Args:
        config: says how files become pixels, and where the cache is.
        sources: encoders that are open already. If one is SigLIP 2, it serves here too.
        preset: another model of the SigLIP family.
    """

    def __init__(
        self, config: Config, sources: Iterable[Source] = (), preset: str | None = None
    ) -> None:
        load_tensorflow()
        from tfscst.features.encoder import Encoder

        own = config.encoder.model_dump(include={"pixel_range", "pixel_rules"})
        settings = (_at_its_own_size(preset) if preset else MATCH_ENCODER).model_copy(update=own)
        same = (each for each in sources if without_revision(each.name) == settings.preset)
        self.encoder = next(same, None) or Encoder(settings)
        self._cache_root = cache_folder(config.cache_dir)
        self._embedded: dict[str, np.ndarray] = {}

    def scores(self, examples: Sequence[Example]) -> list[list[float] | None]:
        """Returns the match of each example's captions, or None if its photo cannot be read."""
        photos = self.photos(examples)
        texts = self.stored_captions([text for example in examples for text in example.captions])
        return [
            [float(texts[text] @ photos[example.photo]) for text in example.captions]
            if example.photo in photos
            else None
            for example in examples
        ]

    def photos(self, examples: Sequence[Example]) -> dict[Path, np.ndarray]:
        """Returns the embedding [size] of each readable photo, through the feature cache."""
        readable, features = cached_features(examples, self.encoder, self._cache_root, "matched")
        means = features.read(range(len(readable)), with_regions=False)["mean"]
        return dict(zip((each.photo for each in readable), at_unit_length(means), strict=True))

    def captions(self, captions: Sequence[str]) -> np.ndarray:
        """Returns the embeddings [captions, size]. Each distinct caption is embedded once."""
        if len(self._embedded) > _MOST_REMEMBERED:
            self._embedded.clear()
        new = [caption for caption in dict.fromkeys(captions) if caption not in self._embedded]
        self._embedded.update(self._embed(new))
        return at_unit_length(np.stack([self._embedded[caption] for caption in captions]))

    def stored_captions(self, captions: Sequence[str]) -> dict[str, np.ndarray]:
        """Returns the embedding [size] of each of many captions, through the feature cache."""
        identity = {"text_of": self.encoder.weights_digest, "size": self.encoder.size}
        identity |= {"precision": self._text.precision, "rounding": int8.VERSION}
        cache = FeatureCache(self._cache_root, identity, "Captions for match")
        by_digest = {json_digest(caption): caption for caption in captions}
        entries = cache.verified_entries(by_digest)
        embedded = {}
        if entries:
            stored = CachedFeatures(cache, list(entries.values())).read(range(len(entries)), False)
            embedded = dict(zip([by_digest[key] for key in entries], stored["mean"], strict=True))
        new = [caption for digest, caption in by_digest.items() if digest not in entries]
        no_regions = np.zeros((0, self.encoder.size))
        with progress("Reading captions", len(new)) as bar:
            for start in range(0, len(new), _CAPTIONS_A_SHARD):
                shard = []
                for caption, embedding in self._embed(new[start : start + _CAPTIONS_A_SHARD]):
                    embedded[caption] = embedding
                    shard.append(PhotoFeatures(json_digest(caption), embedding, no_regions))
                    bar.advance()
                if cache.is_writable:
                    cache.add_shard(shard)
        return {caption: at_unit_length(embedding) for caption, embedding in embedded.items()}

    def _embed(self, captions: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yields each caption with its embedding [size], in float16 as the cache holds it."""
        for start in range(0, len(captions), _CAPTIONS_A_BATCH):
            batch = captions[start : start + _CAPTIONS_A_BATCH]
            yield from zip(batch, self._text.embed(batch).astype(np.float16), strict=True)

    @cached_property
    def _text(self) -> "TextEncoder":
        from tfscst.features.siglip_text import TextEncoder

        precision = "int8" if self.encoder.precision == "int8" else "float32"
        return TextEncoder.open(self.encoder.name, precision)
