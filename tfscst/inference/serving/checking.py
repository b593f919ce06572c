"""Checks an export against its run, before a server can see it."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from tfscst.data.pixels.levels import PixelRange
from tfscst.data.pixels.photo import Photo, Unreadable
from tfscst.data.pixels.photo_files import read_header
from tfscst.data.pixels.pictures import thumbnail
from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.features.source import Source
from tfscst.inference.caption_writer import Caption
from tfscst.inference.serving.file_formats import DECODED_SUFFIXES
from tfscst.inference.serving.signatures import Signatures
from tfscst.inference.trained import TrainedModel, padded_features
from tfscst.support.errors import InputError, TrainingError, short_list

_TRIAL_IMAGES = 8
_MOST_OWN_PHOTOS = 6  # which leaves room for a made-up JPEG and a made-up PNG
_DECODED_SIDE = 128
_CONVERTED_SIDE = 512
_FEWEST_AGREEING = 6  # not all of them, since rounding can turn a near tie between words
_TOLERANCE = 0.05  # in a caption's log probability
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class LoadedExport:
    """The SavedModel in `folder`, loaded as TF Serving does: into a session, with no Python.

    Attributes:
        meta_graph: the `MetaGraphDef`, which holds the graph and the signatures' definitions.
    """

    def __init__(self, folder: Path) -> None:
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            self.meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))

    def call(self, name: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Runs the signature called `name`, and returns all of its outputs by their names."""
        signature = self.meta_graph.signature_def[name]
        fetches = {key: output.name for key, output in signature.outputs.items()}
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        return dict(self._session.run(fetches, feeds))

    def close(self) -> None:
        self._session.close()


class Trial(NamedTuple):
    """Requests for an export, and the captions that the run itself writes for them."""

    inputs: dict[str, dict[str, Any]]
    """Each signature's inputs. The last image is always a made-up one."""
    expected: dict[str, list[Caption]]
    """The run's captions, for each signature that gives one caption an image."""


def make_trial(
    model: TrainedModel, signatures: Signatures, own_photos: Sequence[Path], scratch: Path
) -> Trial:
    """Returns a trial on some of the run's own photos, and some made up in `scratch`."""
    rng = np.random.default_rng(0)

    def features(source: Source, images: Sequence[Photo]) -> dict[str, np.ndarray]:
        if signatures.reads_photos:
            encoded = [each for each in source.encode_files(images) if isinstance(each, tuple)]
            return padded_features(encoded, source)
        counts = [source.num_regions or 2 + index for index in range(_TRIAL_IMAGES)]
        regions = [rng.random((count, source.size)).astype(np.float16) for count in counts]
        return padded_features([(rows.mean(axis=0), rows) for rows in regions], source)

    def captioned(images: Sequence[Photo]) -> tuple[dict[str, Any], list[Caption]]:
        """Returns the images' features as `from_features` takes them, and their captions."""
        by_source = {source: features(source, images) for source in dict.fromkeys(model.sources)}
        batches = [by_source[source] for source in model.sources]
        written = model.writer(signatures.settings).write(batches)
        return signatures.feature_inputs(by_source), [ranked[0] for ranked in written]

    photos = _trial_photos(own_photos, scratch, rng)
    feature_inputs, captions = captioned(photos)
    main = feature_inputs
    if signatures.reads_photos:
        main = {"image_bytes": np.array([photo.read_bytes() for photo in photos], object)}
    inputs = {"serving_default": main, "n_best": main, "from_features": feature_inputs}
    expected = {"serving_default": captions, "from_features": captions}
    if signatures.pixel_range:
        decoded = [np.asarray(thumbnail(photo, _DECODED_SIDE)) for photo in photos]
        inputs["from_pixels"] = _pixel_inputs(decoded, signatures.pixel_range)
        _, expected["from_pixels"] = captioned(decoded)
    return Trial(inputs, expected)


def check_export(folder: Path, trial: Trial) -> None:
    """Raises an error unless TF Serving could run the export, and it agrees with the run."""
    with closing(LoadedExport(folder)) as export:
        nodes = all_nodes(export.meta_graph.graph_def)
        refused = {node.op for node in nodes} & _PYTHON_OPS
        if any("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes):
            refused.add("jit_compile=True")
        if refused:
            raise InputError(
                f"The decoder uses {short_list(refused)}, which TF Serving cannot run."
            )
        answers = {name: export.call(name, inputs) for name, inputs in trial.inputs.items()}
    for name, expected in trial.expected.items():
        same_text = answers[name]["caption"] == [caption.text.encode() for caption in expected]
        error = answers[name]["log_probability"] - [caption.log_probability for caption in expected]
        agreeing = np.sum(same_text & (np.abs(error) < _TOLERANCE))
        if agreeing < _FEWEST_AGREEING:
            raise TrainingError(
                f"The export's {name} agrees with the run on only {agreeing} of {_TRIAL_IMAGES} "
                "images, so it was not published."
            )
    if not answers["n_best"]["ok"][:, 0].all():
        raise TrainingError("The export's n_best fails on some images, so it was not published.")


def all_nodes(graph: tf.compat.v1.GraphDef) -> list[tf.compat.v1.NodeDef]:
    """Returns the nodes of a graph, including those inside its functions."""
    in_functions = [node for function in graph.library.function for node in function.node_def]
    return [*graph.node, *in_functions]


def _trial_photos(own: Sequence[Path], scratch: Path, rng: np.random.Generator) -> list[Path]:
    """Returns files that an export can read: the run's own as clients send them, then made up."""
    photos: list[Path] = []
    for photo in own:
        if len(photos) == _MOST_OWN_PHOTOS or photo.suffix.lower() not in DECODED_SUFFIXES:
            continue
        try:
            load_photo(photo, OWN_SIZE)
        except Unreadable:
            continue
        if read_header(photo).to_srgb:  # a client converts such a photo before it sends it
            converted = thumbnail(photo, _CONVERTED_SIDE)
            photo = scratch / f"{len(photos)}.png"
            converted.save(photo)
        photos.append(photo)
    for index in range(len(photos), _TRIAL_IMAGES):
        photos.append(scratch / f"{index}.{'png' if index % 2 else 'jpg'}")
        blots = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
        blots.resize((128, 96), Image.Resampling.BICUBIC).save(photos[-1])
    return photos


def _pixel_inputs(photos: Sequence[np.ndarray], pixel_range: PixelRange) -> dict[str, np.ndarray]:
    """Returns 8-bit photos as `from_pixels` takes them: padded, and in the model's range."""
    black, white = pixel_range
    pixels = np.zeros((len(photos), _DECODED_SIDE, _DECODED_SIDE, 3), np.float32)
    for padded, levels in zip(pixels, photos, strict=True):
        height, width, _ = levels.shape
        padded[:height, :width] = black + (levels + 0.5) * (white - black) / 256
    return {"pixels": pixels, "size": np.array([levels.shape[:2] for levels in photos], np.int32)}
