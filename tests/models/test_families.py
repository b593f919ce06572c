"""A model is assembled by its family, from a config."""

import sys
from unittest.mock import Mock

import pytest

from tfscst import FC, CaptionEstimator, InputError
from tfscst.config.loading import dump_config, load_config
from tfscst.models.model import Model
from tfscst.models.registry import open_family
from tfscst.models.smolvlm.base_model import PretrainedModel


class WithOptions(FC):
    def __init__(self, *, gains=(1,), **kwargs):
        super().__init__(**kwargs)
        self.gains = tuple(gains)


@pytest.fixture
def own_config(monkeypatch):
    monkeypatch.setitem(sys.modules, "with_options", sys.modules[__name__])
    own = {"decoder.kind": "with_options:WithOptions", "decoder.units": 4}
    return lambda changes: load_config("fc", own | changes)


def new_decoder(config):
    return Model(open_family(config), ["a", "b"]).new_decoder()


def test_a_users_decoder_takes_settings_from_a_stored_config(own_config, tmp_path):
    stored = tmp_path / "config.yaml"
    stored.write_text(dump_config(own_config({"decoder.options.gains": [2, 3]})))
    decoder = new_decoder(load_config(stored))
    assert (decoder.gains, decoder.units, decoder.words) == ((2, 3), 4, 6)
    assert new_decoder(own_config({})).gains == (1,)


def test_options_that_no_class_would_take_are_refused(own_config):
    with pytest.raises(InputError, match=r"cannot be made: .*gain.*decoder\.options"):
        new_decoder(own_config({"decoder.options.gain": 2}))
    with pytest.raises(InputError, match="given 'units' already"):
        own_config({"decoder.options.units": 2})
    with pytest.raises(InputError, match="decoders whose kind is module:name"):
        load_config("fc", {"decoder.options.gains": [2]})


def test_hsg_refuses_a_users_decoder_that_it_cannot_guide(own_config, monkeypatch):
    monkeypatch.setattr(WithOptions, "supports_hsg", False)
    with pytest.raises(InputError, match=r"HSG guides .* with_options:WithOptions does not"):
        Model(open_family(own_config({})), ["a"]).new_decoder("teacher")


@pytest.mark.slow
def test_captioning_opens_the_base_model_once(smolvlm, colours, monkeypatch):
    monkeypatch.setattr(PretrainedModel, "open", opening := Mock(wraps=PretrainedModel.open))
    assert len(CaptionEstimator.load(smolvlm).predict(colours / "images/00.png", beam=1)) == 1
    assert opening.call_count == 1
