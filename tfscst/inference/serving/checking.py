"""Checks an export against its run, before a server can see it."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tfscst.data.pixels.levels import PixelRange
from tfscst.data.pixels.photo import Photo
from tfscst.data.pixels.photo_files import read_header
from tfscst.data.pixels.pictures import thumbnail
from tfscst.features.encoder_graph import all_nodes
from tfscst.features.source import Source
from tfscst.inference.caption_writer import Caption
from tfscst.inference.serving.loaded_export import LoadedExport
from tfscst.inference.serving.signatures import Signatures
from tfscst.inference.trained import TrainedModel, padded_features
from tfscst.support.errors import InputError, TrainingError, some

_TRIAL_IMAGES, _DECODED_SIDE = 8, 128
_CONVERTED_SIDE = 512
_LEAST_AGREEMENT = 0.75  # a share of the images, since rounding can turn a near tie between words
_TOLERANCE = 0.05  # in a caption's log probability
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Trial(NamedTuple):
    """Requests for an export, and the captions that the run itself writes for them."""

    inputs: dict[str, dict[str, Any]]
    """Each signature's inputs. The last image is always a made-up one."""
    expected: dict[str, list[Caption]]
    """The run's captions, for each signature that gives one caption an image."""


def make_trial(
    model: TrainedModel, signatures: Signatures, photos: Sequence[Path], scratch: Path
) -> Trial:
    """Returns a trial on some of the run's own `photos`, and some made up in `scratch`."""
    rng, photos = np.random.default_rng(0), list(photos[: _TRIAL_IMAGES - 2])
    for index, photo in enumerate(photos):
        if read_header(photo).to_srgb:  # which a client converts before it sends it
            photos[index] = scratch / f"{index}.png"
            thumbnail(photo, _CONVERTED_SIDE).save(photos[index])
    while len(photos) < _TRIAL_IMAGES:
        photos.append(scratch / f"{len(photos)}.{'png' if len(photos) % 2 else 'jpg'}")
        blots = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
        blots.resize((128, 96), Image.Resampling.BICUBIC).save(photos[-1])

    def features(source: Source, images: Sequence[Photo]) -> dict[str, np.ndarray]:
        if signatures.reads_photos:
            results = list(source.encode_files(images))
            return padded_features(
                [result for result in results if isinstance(result, tuple)], source
            )
        sizes = [source.locations or 2 + index for index in range(_TRIAL_IMAGES)]
        regions = [rng.random((count, source.size)).astype("f2") for count in sizes]
        return padded_features([(rows.mean(axis=0), rows) for rows in regions], source)

    def captioned(images: Sequence[Photo]) -> tuple[dict[str, Any], list[Caption]]:
        """Returns the images' features as `from_features` takes them, and their captions."""
        by_source = {source: features(source, images) for source in dict.fromkeys(model.sources)}
        written = model.writer(signatures.settings).write(
            [by_source[source] for source in model.sources]
        )
        return signatures.feature_inputs(by_source), [best for best, *_ in written]

    given, captions = captioned(photos)
    main = given
    if signatures.reads_photos:
        main = {"image_bytes": np.array([photo.read_bytes() for photo in photos], object)}
    inputs = {"serving_default": main, "n_best": main, "from_features": given}
    expected = {"serving_default": captions, "from_features": captions}
    if signatures.pixel_range:
        decoded = [np.asarray(thumbnail(photo, _DECODED_SIDE)) for photo in photos]
        inputs["from_pixels"] = _pixel_inputs(decoded, signatures.pixel_range)
        _, expected["from_pixels"] = captioned(decoded)
    return Trial(inputs, expected)


def _pixel_inputs(photos: Sequence[np.ndarray], pixel_range: PixelRange) -> dict[str, np.ndarray]:
    """Returns 8-bit photos as `from_pixels` takes them: padded, and in the model's range."""
    black, white = pixel_range
    pixels = np.zeros((len(photos), _DECODED_SIDE, _DECODED_SIDE, 3), np.float32)
    for padded, levels in zip(pixels, photos, strict=True):
        padded[: levels.shape[0], : levels.shape[1]] = (
            black + (levels + 0.5) * (white - black) / 256
        )
    return {"pixels": pixels, "size": np.array([levels.shape[:2] for levels in photos], np.int32)}


def check_export(folder: Path, trial: Trial) -> None:
    """Raises an error unless TF Serving could run the export, and it agrees with the run."""
    with closing(LoadedExport(folder)) as export:
        _check_ops(export.meta_graph.graph_def)
        answers = {name: export.call(name, inputs) for name, inputs in trial.inputs.items()}
    for name, expected in trial.expected.items():
        pairs = zip(answers[name]["caption"], answers[name]["log_probability"], strict=True)
        agreeing = sum(
            caption.decode() == wanted.text and abs(score - wanted.log_probability) < _TOLERANCE
            for (caption, score), wanted in zip(pairs, expected, strict=True)
        )
        if agreeing < _LEAST_AGREEMENT * _TRIAL_IMAGES:
            raise TrainingError(
                f"The export's {name} agrees with the run on only {agreeing} of {_TRIAL_IMAGES} "
                "images, so it was not published."
            )
    if not answers["n_best"]["ok"][:, 0].all():
        raise TrainingError("The export's n_best fails on some images, so it was not published.")


def _check_ops(graph: Any) -> None:
    """Refuses a graph that calls Python or needs XLA."""
    nodes = all_nodes(graph)
    refused = {node.op for node in nodes} & _PYTHON_OPS
    if any("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes):
        refused.add("jit_compile=True")
    if refused:
        raise InputError(f"The decoder uses {some(refused)}, which TF Serving cannot run.")
