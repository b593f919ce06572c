"""Writes the next version of a SavedModel, which appears whole or not at all."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from filelock import FileLock
from tensorflow_serving.apis import prediction_log_pb2

from tfscst.config.decoding import DecodingSettings
from tfscst.inference.serving.checking import Trial, all_nodes, check_export, make_trial
from tfscst.inference.serving.file_formats import DECODED_SUFFIXES
from tfscst.inference.serving.signatures import Signatures
from tfscst.inference.trained import TrainedModel
from tfscst.runs.model_refs import ModelRef
from tfscst.runs.stage_refs import signature
from tfscst.support import files
from tfscst.support.hub import CARD_FILE
from tfscst.support.private_api import parse_saved_model
from tfscst.support.terminal import log

FORMAT_VERSION = 1


def export_model(
    model: TrainedModel,
    members: Sequence[ModelRef],
    base: Path,
    settings: DecodingSettings,
    top: int,
    card: str,
) -> Path:
    """Writes and checks the next version under `base`, and returns its folder."""
    first = members[0]
    signatures = Signatures(model, settings, top)
    if signatures.reads_photos and first.metadata:
        _warn_of_formats(first.metadata.photo_suffixes)
    log.info("Building the model.")
    functions = signatures.functions()
    with tempfile.TemporaryDirectory() as scratch:
        trial = make_trial(model, signatures, first.previewed_photos, Path(scratch))
    scorer = first.metadata.tokenizer if first.metadata else "ptb"
    models = [member.settings for member in members]
    about = {
        "format": FORMAT_VERSION,
        "signature": signature(models, settings.beam, scorer, settings.options.describe()),
        "demo": first.is_demo,
        "pixel_range": signatures.pixel_range,
        "pixel_rules": first.config.encoder.pixel_rules,
    }
    base.mkdir(parents=True, exist_ok=True)
    with FileLock(base / ".lock"):
        for left_behind in base.glob(f"{files.PARTIAL_PREFIX}*"):
            files.remove(left_behind)
        versions = [int(path.name) for path in base.iterdir() if path.name.isdecimal()]
        target = base / str(max(versions, default=0) + 1)
        with files.atomic(target) as folder:  # TF Serving looks only at folders named by a number
            _save(functions, folder)
            files.write_json(folder / "assets.extra/tfscst.json", about)
            files.write_text(folder / "assets.extra" / CARD_FILE, card)
            _write_warm_up(trial, folder / "assets.extra/tf_serving_warmup_requests")
            log.info("Checking it against the run.")
            check_export(folder, trial)
            for path in filter(Path.is_file, folder.rglob("*")):
                files.flush_to_disk(path)
    return target


def _save(functions: dict[str, Any], folder: Path) -> None:
    # Only the bare variables are tracked. Through Keras's layers, a session cannot restore them.
    root = tf.Module()
    used = {id(weight): weight for function in functions.values() for weight in function.variables}
    root.weights = list(used.values())
    options = tf.saved_model.SaveOptions(
        experimental_custom_gradients=False, namespace_whitelist=[]
    )
    try:
        tf.saved_model.save(root, str(folder), functions, options)
    except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError) as error:
        raise OSError(0, error.message.rpartition("; ")[2], str(folder.parent)) from None
    # TensorFlow pins its saving and tf.data ops to a CPU. A server places them by itself.
    path = folder / "saved_model.pb"
    saved = parse_saved_model(path.read_bytes())
    for node in all_nodes(saved.meta_graphs[0].graph_def):
        node.ClearField("device")
    path.write_bytes(saved.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and now out of date


def _write_warm_up(trial: Trial, path: Path) -> None:
    """Writes a request for each signature, with a made-up image: no user's photo is exported."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for name, inputs in trial.inputs.items():
            record = prediction_log_pb2.PredictionLog()
            request = record.predict_log.request
            request.model_spec.name = "tfscst"
            request.model_spec.signature_name = name
            for key, values in inputs.items():
                request.inputs[key].CopyFrom(tf.make_tensor_proto(values[-1:]))
            writer.write(record.SerializeToString())


def _warn_of_formats(suffix_counts: Mapping[str, int]) -> None:
    others = [
        f"{count:,} {suffix}"
        for suffix, count in suffix_counts.items()
        if suffix and suffix not in DECODED_SUFFIXES
    ]
    if others:
        log.warning(
            f"The training photos include {', '.join(others)} files. The export decodes only JPEG, "
            "PNG and GIF, so clients must decode others and send them to its from_pixels signature."
        )
