"""Whole runs of decoders that are not LSTMs: the Transformer, and a user's own."""

from contextlib import closing

import numpy as np
import pytest
from safetensors.numpy import load_file
from small_data import COLOURS, TINY, TINY_TRANSFORMER, UNTIL_LEARNT, last_weights, records

from tfscst import CaptionEstimator, InputError
from tfscst.inference.serving.checking import LoadedExport

pytestmark = pytest.mark.slow


def photos_of(colours):
    """Returns a validation photo of each colour, in the order of `COLOURS`."""
    return [colours / f"images/{index}.png" for index in (21, 22, 23)]


def assert_names_the_colours(results):
    for colour, result in zip(COLOURS, results, strict=True):
        assert set(result["caption"].split()) & set(COLOURS) == {colour}


def assert_export_agrees(folder, photos, results):
    """Returns the answer of the `n_best` signature."""
    request = {"image_bytes": np.array([photo.read_bytes() for photo in photos], object)}
    with closing(LoadedExport(folder)) as export:
        best, several = (export.call(name, request) for name in ("serving_default", "n_best"))
    assert [text.decode() for text in best["text"]] == [result["text"] for result in results]
    wanted = [result["log_probability"] for result in results]
    assert best["log_probability"] == pytest.approx(wanted, abs=2e-3)
    return several


def test_a_transformer_learns_on_its_schedule(transformer, colours):
    rates = {line["step"]: line["learning_rate"] for line in records(transformer, "train")}
    assert [rates[2], rates[4], rates[6]] == pytest.approx(
        [0.005, 0.01, 0.005 * (1 + np.cos(np.pi / 36))], rel=1e-4
    )
    assert_names_the_colours(CaptionEstimator.load(transformer).predict(photos_of(colours)))


@pytest.mark.soak
def test_a_transformer_exports_in_an_ensemble_with_an_lstm(transformer, guided, colours, tmp_path):
    """The LSTM is an FC, so the attention is the Transformer's."""
    estimator, photos = CaptionEstimator.load(transformer), photos_of(colours)
    folder = estimator.export(tmp_path, beam=2, top=2, ensemble=guided)
    results = estimator.predict(photos, beam=2, ensemble=guided)
    attention = assert_export_agrees(folder, photos, results)["attention"]
    assert attention.shape == (3, 2, 6, 4)
    np.testing.assert_allclose(attention[:, 0, 0].sum(axis=-1), 1, atol=1e-5)


@pytest.mark.soak
def test_a_transformer_resumes_inside_its_warm_up(transformer, colours, tmp_path, stop_at):
    stop_at(("xe epoch 1/8", 2), ("scst epoch 1/2", 3))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            CaptionEstimator("transformer", tmp_path, overrides=TINY_TRANSFORMER).fit(colours)
    CaptionEstimator.load(tmp_path).fit()
    assert records(tmp_path) == records(transformer)
    assert last_weights(tmp_path) == last_weights(transformer)


def test_another_transformers_weights_are_refused(transformer, colours, tmp_path):
    """Other heads would fit the same weights, and silently mean something else."""
    changes = {"init_from": transformer, "decoder.heads": 4}
    with pytest.raises(InputError, match=r"decoder\.heads is 2 there and 4 here"):
        CaptionEstimator("transformer", tmp_path, overrides=TINY_TRANSFORMER | changes).fit(colours)


@pytest.mark.soak
def test_a_decoder_with_an_integer_state_and_a_list_of_layers(colours, tmp_path):
    own = {"decoder.kind": "tiny_models:UsersStack", "decoder.dropout": 0.1}
    estimator = CaptionEstimator("fc", tmp_path / "run", overrides=TINY | UNTIL_LEARNT | own)
    results = estimator.fit(colours).predict(photos := photos_of(colours))
    assert_names_the_colours(results)
    assert "blocks.1.kernel" in load_file(tmp_path / "run/weights/scst.safetensors")
    assert_export_agrees(estimator.export(tmp_path / "export"), photos, results)
