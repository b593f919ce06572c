"""Splitting and padding, as TF Serving does them with saved_models/batching.config."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from tiny_models import FEATURE_SIZE, tiny

from tfscst import UpDown, Vocabulary
from tfscst.config.decoding import DecodingSettings
from tfscst.features.ready import ReadyFeatures
from tfscst.inference.serving.signatures import Signatures

CONFIG = Path(__file__).parents[3] / "saved_models/batching.config"


def test_the_config_splits_large_requests_and_pads_uneven_ones():
    """Padding is a plain field of TF Serving's `BatchingParameters`, and the others are wrapped."""
    text = CONFIG.read_text()
    wrapped = dict(re.findall(r"^(\w+) \{ value: (\w+) \}$", text, re.MULTILINE))
    assert wrapped["enable_large_batch_splitting"] == "true"
    assert "\npad_variable_length_inputs: true\n" in text
    executed = int(wrapped["max_execution_batch_size"])
    assert (
        executed < int(wrapped["max_batch_size"]) <= executed * int(wrapped["max_enqueued_batches"])
    )


def test_padding_regions_changes_no_caption(tmp_path):
    """The server pads a tensor with its first value, whatever that is."""
    regions = np.random.default_rng(0).normal(size=(2, 3, FEATURE_SIZE)).astype("f4")
    np.save(tmp_path / "a.npy", regions[0])
    model = SimpleNamespace(
        decoders=[tiny(UpDown)],
        sources=[ReadyFeatures(tmp_path, tmp_path / "cache", FEATURE_SIZE)],
        tokenizer=Vocabulary("abcde"),
        graph_text=Vocabulary("abcde").graph_text(),
        confidence_model=None,
    )
    call = Signatures(model, DecodingSettings(5, beam=2), 2).functions()["from_features"]
    given = {"mean": regions.mean(axis=1), "region_count": np.array([3, 2], "i4")}
    wanted = call(regions=regions, **given)
    assert wanted["ok"].numpy().all()
    for value in (7, 1e9, np.nan):
        found = call(
            regions=np.pad(regions, [(0, 0), (0, 4), (0, 0)], constant_values=value), **given
        )
        assert found["caption"].numpy().tolist() == wanted["caption"].numpy().tolist()
        np.testing.assert_allclose(found["log_probability"], wanted["log_probability"], atol=1e-5)
