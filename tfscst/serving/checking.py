"""Checks an export against its run, before a server can see it."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tfscst.features.source import Source
from tfscst.inference.caption_writer import Caption
from tfscst.inference.trained import TrainedModel, padded_features
from tfscst.serving.loaded_export import LoadedExport
from tfscst.serving.signatures import Signatures
from tfscst.support.errors import InputError, TrainingError, some

_TRIED = 8
_LEAST_AGREEMENT, _TOLERANCE = 0.75, 0.05  # rounding can turn a near tie between two words
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Trial(NamedTuple):
    """Requests for an export, and the captions that the run itself writes for them."""

    inputs: dict[str, dict[str, Any]]
    """Each signature's inputs, which are all for the same images."""
    expected: list[Caption]


def make_trial(
    model: TrainedModel, signatures: Signatures, photos: Sequence[Path], scratch: Path
) -> Trial:
    """Returns a trial on some of the run's own `photos`, and some made up in `scratch`."""
    rng, photos = np.random.default_rng(0), list(photos[: _TRIED - 2])
    while len(photos) < _TRIED:
        photos.append(scratch / f"{len(photos)}.{'png' if len(photos) % 2 else 'jpg'}")
        blots = Image.fromarray(rng.integers(0, 256, (3, 4, 3), np.uint8))
        blots.resize((128, 96), Image.Resampling.BICUBIC).save(photos[-1])

    def features(source: Source) -> dict[str, np.ndarray]:
        if signatures.reads_photos:
            results = list(source.encode_files(photos))
            return padded_features(
                [result for result in results if isinstance(result, tuple)], source
            )
        sizes = [source.locations or 2 + index for index in range(_TRIED)]
        regions = [rng.random((count, source.size)).astype("f2") for count in sizes]
        return padded_features([(rows.mean(axis=0), rows) for rows in regions], source)

    by_source = {source: features(source) for source in dict.fromkeys(model.sources)}
    given = main = signatures.feature_inputs(by_source)
    if signatures.reads_photos:
        main = {"image_bytes": np.array([photo.read_bytes() for photo in photos], object)}
    written = model.writer(signatures.settings).write(
        [by_source[source] for source in model.sources]
    )
    inputs = {"serving_default": main, "n_best": main, "from_features": given}
    return Trial(inputs, [best for best, *_ in written])


def check_export(folder: Path, trial: Trial) -> None:
    """Raises an error unless TF Serving could run the export, and it agrees with the run."""
    with closing(LoadedExport(folder)) as export:
        _check_ops(export.meta_graph.graph_def)
        answers = {name: export.call(name, inputs) for name, inputs in trial.inputs.items()}
    for name in ("serving_default", "from_features"):
        pairs = zip(answers[name]["caption"], answers[name]["log_probability"], strict=True)
        agreeing = sum(
            caption.decode() == wanted.text and abs(score - wanted.log_probability) < _TOLERANCE
            for (caption, score), wanted in zip(pairs, trial.expected, strict=True)
        )
        if agreeing < _LEAST_AGREEMENT * _TRIED or not answers["n_best"]["ok"][:, 0].all():
            raise TrainingError(
                f"The export's {name} agrees with the run on only {agreeing} of {_TRIED} images, "
                "so it was not published."
            )


def all_nodes(graph: Any) -> list[Any]:
    """Returns the nodes of a `GraphDef`, including those inside its functions."""
    return [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]


def _check_ops(graph: Any) -> None:
    nodes = all_nodes(graph)
    refused = {node.op for node in nodes} & _PYTHON_OPS
    if any("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes):
        refused.add("jit_compile=True")
    if refused:
        raise InputError(f"The decoder uses {some(refused)}, which TF Serving cannot run.")
