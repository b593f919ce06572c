"""A run's encoder and one stage's best weights, ready to caption."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from tfscst.config.settings import cache_folder
from tfscst.data.examples import Example
from tfscst.data.vocabulary import Vocabulary
from tfscst.features.encoder import Encoder
from tfscst.features.extraction import cached_features
from tfscst.features.preprocessing import UnreadablePhoto
from tfscst.inference.writer import Caption, CaptionWriter
from tfscst.models.kinds import build_decoder
from tfscst.models.weights import assign, named_weights
from tfscst.runs.checkpoints import read_arrays
from tfscst.runs.folder import RunFolder
from tfscst.support.errors import InputError, some
from tfscst.support.terminal import log, progress

_PHOTOS_A_BATCH = 16


def check_encoder(run: RunFolder, encoder: Encoder) -> None:
    if encoder.weights_digest != run.about().encoder_weights:
        raise InputError(
            f"{run.path} was trained on other encoder weights than '{encoder.settings.preset}' "
            "holds. Point encoder.preset, in the run's config.yaml too, at the original ones."
        )


class TrainedModel:
    def __init__(self, run: RunFolder, stage: str, beam: int) -> None:
        self._config, about = run.config(), run.about()
        weights, vocabulary = read_arrays(run.weights_file(stage)), Vocabulary(run.words())
        settings, role = self._config.decoder, run.results()[stage].role
        decoder = build_decoder(settings, len(vocabulary), about.feature_size, about.regions, role)
        assign(named_weights(decoder), weights)
        self._writer = CaptionWriter(decoder, vocabulary, settings.max_length, beam)
        self._encoder = Encoder(self._config.encoder)
        check_encoder(run, self._encoder)

    def caption_examples(
        self, examples: Sequence[Example], split: str
    ) -> tuple[list[Example], list[Caption]]:
        """Goes through the feature cache. Returns the examples that have readable photos too."""
        cache = cache_folder(self._config.cache_dir)
        usable, features = cached_features(examples, self._encoder, cache, split)
        return usable, self._writer.write_all(features, "Captioning")

    def caption_photos(self, photos: Sequence[Path]) -> dict[Path, Caption]:
        """Writes nothing to disk. Unreadable photos are named, and left out."""
        size = min(_PHOTOS_A_BATCH, self._writer.batch_size, len(photos))
        encoded = zip(photos, self._encoder.encode_photos(photos), strict=True)
        captions: dict[Path, Caption] = {}
        problems = []
        with progress("Captioning", len(photos)) as bar:
            while chunk := dict(islice(encoded, size)):
                readable = {}
                for photo, result in chunk.items():
                    if isinstance(result, UnreadablePhoto):
                        problems.append(f"{photo}: {result}")
                    else:
                        readable[photo] = result
                if readable:
                    # Repeats fill the batch, so that the search is compiled once.
                    means, regions = (
                        np.resize(part, (size, *part[0].shape))
                        for part in zip(*readable.values(), strict=True)
                    )
                    written = self._writer.write({"mean": means, "regions": regions})
                    captions.update(zip(readable, written, strict=False))
                bar.advance(len(chunk))
        if not captions:
            raise InputError(f"No photo can be read. {some(problems)}.")
        for problem in problems:
            log.warning(f"Skipped {problem}.")
        return captions
