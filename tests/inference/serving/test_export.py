"""Exports against the runs that they came from, and against what TF Serving requires."""

import io
import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import photo_kinds
import pytest
import tensorflow as tf
from PIL import Image
from small_data import contents, read, write_json
from tensorflow_serving.apis import prediction_log_pb2
from written_profiles import DISPLAY_P3

from tfscst import CaptionEstimator, TrainingError, Vocabulary
from tfscst.config.decoding import DecodingSettings
from tfscst.config.settings import EncoderSettings
from tfscst.data.pixels import photo_files, pictures
from tfscst.features.encoder import Encoder
from tfscst.features.preprocessing import OWN_SIZE, load_photo
from tfscst.inference.serving import export, request_photos
from tfscst.inference.serving.checking import LoadedExport, make_trial
from tfscst.inference.serving.file_formats import first_frame_on_white
from tfscst.inference.serving.request_photos import pixels_of_file, pixels_of_values
from tfscst.inference.serving.signatures import Signatures
from tfscst.inference.trained import TrainedModel
from tfscst.runs.folder import RunFolder
from tfscst.runs.model_refs import open_ensemble
from tfscst.text.treebank import tokenize
from tfscst.text.vocabulary import WordCounts

SERVE = Path(__file__).parents[2] / "helpers/serve_without_tfscst.py"
READABLE = photo_kinds.readable()


@pytest.fixture(scope="module")
def loaded(exported):
    with closing(LoadedExport(exported)) as model:
        yield model


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for name, data in READABLE.items():
        (folder / name).write_bytes(data)
    return [folder / name for name in READABLE]


def ask(model, images, signature="serving_default"):
    return model.call(signature, {"image_bytes": np.array(list(images), object)})


def open_encoder(**settings):
    return Encoder(EncoderSettings(preset="builtin:random", image_size=32, **settings))


@pytest.mark.parametrize(
    "settings", [{}, {"pixel_range": (100, 4095)}, {"pixel_rules": 1}], ids=str
)
def test_the_graph_alone_reads_each_kind_of_photo_as_training_does(settings):
    encoder = open_encoder(**settings)
    for name, content in READABLE.items():
        wanted = load_photo(content, 32, settings=encoder.settings)
        found = pixels_of_file(tf.constant(content), encoder)
        np.testing.assert_allclose(found, wanted, atol=0.01, err_msg=name)


@pytest.mark.parametrize("size", [(40, 60), (900, 1300)])
def test_decoded_values_give_the_pixels_of_their_tiff_however_they_are_padded(size):
    encoder = open_encoder(pixel_range=(0, 4095))
    values = np.random.default_rng(0).integers(0, 5_000, (*size, 3), np.uint16)
    padded = np.pad(values.astype("f4"), [(0, 9), (0, 5), (0, 0)], constant_values=np.nan)
    np.testing.assert_array_equal(
        pixels_of_values(tf.constant(padded), tf.constant(size), encoder),
        load_photo(photo_kinds.tiff(values), 32, settings=encoder.settings),
    )


def test_the_graph_halves_a_huge_photo_as_training_does(monkeypatch):
    names = ["large.jpg", "large_faded.png", "twelve_bits.png"]
    encoder = open_encoder()
    for name in names:
        height, width, _ = load_photo(READABLE[name], OWN_SIZE).shape
        for module in (photo_files, pictures, request_photos):
            monkeypatch.setattr(module, "MOST_PIXELS_AT_FULL_SIZE", height * width - 1)
        found = pixels_of_file(tf.constant(READABLE[name]), encoder)
        assert np.abs(found - load_photo(READABLE[name], 32)).mean() < 1, name


def test_from_pixels_captions_as_the_files_signature_does(loaded):
    files = [READABLE["plain.jpg"], READABLE["dot.png"], READABLE["plain.gif"]]
    pixels, sizes = np.full((5, 50, 70, 3), 99, "f4"), [None] * 3 + [(0, 5), (51, 5)]
    for index, content in enumerate(files):
        levels = np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
        sizes[index] = height, width = levels.shape[:2]
        pixels[index, :height, :width] = levels
    found, wanted = (
        loaded.call("from_pixels", {"pixels": pixels, "size": sizes}),
        ask(loaded, files),
    )
    assert found["ok"].tolist() == [True] * 3 + [False] * 2
    assert found["text"][:3].tolist() == wanted["text"].tolist()
    np.testing.assert_allclose(found["log_probability"][:3], wanted["log_probability"], atol=1e-3)


def test_the_check_sends_a_runs_photos_converted_as_a_client_would(trained, tmp_path):
    photo = tmp_path / "p3.jpg"
    photo_kinds.picture().save(photo, icc_profile=DISPLAY_P3)
    model = TrainedModel(open_ensemble([trained], None))
    signatures = Signatures(model, DecodingSettings(max_length=6, beam=2), top=3)
    trial = make_trial(model, signatures, [photo] * 6, tmp_path)
    sent = trial.inputs["serving_default"]["image_bytes"][0]
    np.testing.assert_allclose(
        pixels_of_file(tf.constant(sent), model.sources[0]), load_photo(photo, 32), atol=0.01
    )


def test_a_gifs_later_frames_are_not_unpacked():
    first = first_frame_on_white(tf.constant(READABLE["moving.gif"]))
    assert tf.io.decode_gif(first).shape[0] == 1 < tf.io.decode_gif(READABLE["moving.gif"]).shape[0]


@pytest.mark.slow
def test_a_process_without_tfscst_captions_as_the_run_does(trained, exported, photos, tmp_path):
    copy = shutil.copytree(exported, tmp_path / "1")
    served = json.loads(subprocess.check_output([sys.executable, SERVE, copy, *photos]))
    # Given an iterator, `predict` guesses each deep photo's range, as an export must.
    wanted = CaptionEstimator.load(trained).predict(map(Path.read_bytes, photos), beam=2)
    assert [text for text, _ in served] == [result["text"] for result in wanted]
    scores = [result["log_probability"] for result in wanted]
    assert len(set(np.round(scores, 2))) > 5
    assert [score for _, score in served] == pytest.approx(scores, abs=2e-3)


def test_bad_bytes_cost_their_neighbours_nothing(loaded):
    bad, good = photo_kinds.unreadable(), READABLE["plain.jpg"]
    alone, mixed = (
        ask(loaded, [good]),
        ask(loaded, [data for one in bad.values() for data in (one, good)]),
    )
    assert dict(zip(bad, mixed["ok"][::2], strict=True)) == dict.fromkeys(bad, False)
    assert set(mixed["text"][::2]) == set(mixed["caption"][::2]) == {b""}
    assert not mixed["log_probability"][::2].any()
    assert mixed["ok"][1::2].all()
    np.testing.assert_allclose(
        mixed["log_probability"][1::2], alone["log_probability"][0], atol=1e-3
    )
    assert ask(loaded, [b""], "n_best")["ok"].tolist() == [[False] * 3]
    assert ask(loaded, [])["ok"].shape == (0,)


def test_damage_at_any_place_never_fails_a_request(loaded):
    chance, damaged = np.random.default_rng(0), []
    for data in (READABLE[name] for name in ("turned.jpg", "turned.png", "moving.gif")):
        for place in chance.integers(0, min(len(data), 200), 40):
            damaged += [data[:place], data[:place] + chance.bytes(1) + data[place + 1 :]]
    answer = ask(loaded, damaged)
    assert 0 < answer["ok"].sum() < len(damaged)
    assert np.isfinite(answer["log_probability"]).all()


def test_n_best_lists_come_with_attention(loaded, trained, photos):
    answer = ask(loaded, [photos[0].read_bytes(), b""], "n_best")
    (wanted,) = CaptionEstimator.load(trained).predict(photos[0], top=3)
    confidences = [[entry["confidence"] for entry in wanted["top"]], [0] * 3]
    np.testing.assert_allclose(answer["confidence"], confidences, atol=1e-2)
    assert answer["unfamiliar"][:, 0].tolist() == [wanted["unfamiliar"], False]
    assert [entry.decode() for entry in answer["caption"][0]] == [
        entry["caption"] for entry in wanted["top"]
    ]
    tokens = [[min(6, len(entry["caption"].split()) + 1) for entry in wanted["top"]], [0] * 3]
    assert answer["attention"].shape == (2, 3, 6, 4)
    np.testing.assert_allclose(answer["attention"].sum(axis=(2, 3)), tokens, atol=1e-4)


def test_features_that_are_not_finite_are_refused_alone(loaded):
    regions = np.ones((3, 4, 192), "f4")
    regions[1, 2, 3], regions[2, 0, 0] = np.nan, 1e9
    answer = loaded.call("from_features", {"mean": regions[:, 1], "regions": regions})
    assert answer["ok"].tolist() == [True, False, False]
    assert np.isfinite(answer["log_probability"]).all()


def test_export_format_1_is_what_tf_serving_takes(loaded, exported):
    """These names are in users' clients."""
    assert read(exported / "assets.extra/tfscst.json")["format"] == 1
    assert "pipeline_tag: image-to-text" in (exported / "assets.extra/README.md").read_text()
    signatures = {
        k: signature for k, signature in loaded.meta_graph.signature_def.items() if k[0] != "_"
    }
    outputs = {"caption", "text", "log_probability", "ok", "confidence", "unfamiliar"}
    assert {
        name: (set(signature.inputs), set(signature.outputs))
        for name, signature in signatures.items()
    } == {
        "serving_default": ({"image_bytes"}, outputs),
        "n_best": ({"image_bytes"}, outputs | {"attention"}),
        "from_features": ({"mean", "regions"}, outputs),
        "from_pixels": ({"pixels", "size"}, outputs),
    }
    for signature in signatures.values():
        assert all(output.tensor_shape.dim[0].size == -1 for output in signature.outputs.values())
    graph = loaded.meta_graph.graph_def
    nodes = [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]
    assert not [
        node.op for node in nodes if "PyFunc" in node.op or "Xla" in node.op or ">" in node.op
    ]
    assert not [node.name for node in nodes if "_XlaMustCompile" in node.attr]
    assert {node.device for node in nodes} == {""}


def test_the_warm_up_requests_run(loaded, exported):
    warmed = set()
    for record in tf.data.TFRecordDataset(exported / "assets.extra/tf_serving_warmup_requests"):
        request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
        inputs = {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}
        assert loaded.call(request.model_spec.signature_name, inputs)["ok"].flat[0]
        warmed.add(request.model_spec.signature_name)
    assert warmed == {"serving_default", "n_best", "from_features", "from_pixels"}


@pytest.mark.slow
def test_a_version_appears_only_when_it_is_whole_and_right(
    run_copy, guided, exported, tmp_path, monkeypatch, messages, cli
):
    """The new one is an ensemble with an HSG student."""
    base = tmp_path / "saved_models/copy"
    shutil.copytree(exported, base / "9")
    (base / ".partial-killed").mkdir()
    write_json(
        run_copy / "run.json", read(run_copy / "run.json") | {"photo_suffixes": {".heic": 3}}
    )
    before, check = contents(base), export.check_export
    (other_stage,) = {"xe", "scst"} - {RunFolder(run_copy).captioning_stage(None)}

    def check_other_weights(folder, trial):
        assert [path.name for path in base.glob("[0-9]*")] == ["9"]
        shutil.copytree(exported, folder, dirs_exist_ok=True)
        check(folder, trial)

    with monkeypatch.context() as patch:
        patch.setattr(export, "check_export", check_other_weights)
        with pytest.raises(TrainingError, match="not published"):
            CaptionEstimator.load(run_copy).export(base, stage=other_stage)
    assert contents(base) == before
    assert "3 .heic files" in messages[0]

    monkeypatch.chdir(tmp_path)
    assert cli("export", run_copy, "--ensemble", guided)[:2] == (0, "saved_models/copy/10\n")
    assert sorted(path.name for path in base.glob("[!.]*")) == ["10", "9"]
    assert not list(base.glob(".partial*"))


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("A man's dog isn't in New York.", "A man's dog isn't in New York"),
        ("iPhone (black) for $5, 10% off", "iPhone (black) for $5 10% off"),
        ("THE dog shouldn't've gonna", "The dog shouldn't've gonna"),
        ("école in the park", "École in the park"),
        ("NASA", "NASA"),
        ("", ""),
    ],
)
def test_text_is_fit_to_show(written, shown):
    captions = [written, "Man in the park with a dog.", "Dog IN a Park", "dog in a park"]
    vocabulary = Vocabulary(list(WordCounts([captions]).words))
    texts = Vocabulary(
        vocabulary.words, WordCounts([captions]).usual_spellings(vocabulary.words)
    ).graph_text()
    ids = tf.constant([*(vocabulary.ids[word] for word in tokenize(written)), 2, 0])
    assert texts.for_people(ids).numpy().decode() == shown
    assert texts.as_scored(ids).numpy().decode() == vocabulary.decode(ids.numpy())
