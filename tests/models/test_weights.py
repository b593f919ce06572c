"""The names under which runs store weights."""

import keras
import numpy as np
import pytest
from tiny_models import EVERY_KIND, TinyPretrained, UsersStack, tiny

from tfscst import Att2all, Att2in, InputError, Transformer
from tfscst.models.weights import assign, named_weights, values_of, with_current_names


@pytest.mark.parametrize("kind", [kind for kind in EVERY_KIND if kind is not TinyPretrained])
def test_stored_weights_are_the_whole_model(kind):
    source, target = tiny(kind, seed=1), tiny(kind, seed=2)
    assign(named_weights(target), values_of(named_weights(source)))
    for copied, original in zip(target.weights, source.weights, strict=True):
        np.testing.assert_array_equal(copied, original)


def test_weights_of_another_model_are_refused_by_name():
    with pytest.raises(
        InputError, match=r"attention\.to_value\.kernel is \(7, 12\), not \(7, 36\)"
    ):
        assign(named_weights(tiny(Att2all)), values_of(named_weights(tiny(Att2in))))


class Nested(UsersStack):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.heads = {"colour": [keras.layers.Dense(1, use_bias=False)]}
        self.heads["colour"][0].build((None, 2))
        self.tail = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, use_bias=False)])
        self.same_out = self.out


def test_layers_in_containers_are_named_by_their_paths():
    names = set(named_weights(tiny(Nested)))
    assert {"blocks.1.bias", "heads.colour.0.kernel", "tail.layers.0.kernel", "out.bias"} <= names
    assert len(names) == len(tiny(Nested).weights)
    assert set(named_weights(tiny(Nested, blocks=3))) - names == {
        "blocks.2.kernel",
        "blocks.2.bias",
    }


def test_the_names_of_format_1_are_translated_and_todays_are_not():
    decoder = tiny(Nested)
    released = ["2", "3.momentum", "4", "tail._functional.0", "same_out.bias.latest", "iterations"]
    assert list(with_current_names(dict.fromkeys(released), decoder)) == [
        "blocks.1.kernel",
        "blocks.1.bias.momentum",
        "heads.colour.0.kernel",
        "tail.layers.0.kernel",
        "out.bias.latest",
        "iterations",
    ]
    assert (
        with_current_names(named_weights(decoder), decoder).keys() == named_weights(decoder).keys()
    )


def test_a_layer_that_was_renamed_from_score_finds_its_stored_weights():
    decoder = tiny(UsersStack)
    decoder.score_layer = keras.layers.Dense(1)
    decoder.score_layer.build((None, 2))
    stored = dict.fromkeys(["score.kernel", "score.bias.momentum"])
    upgraded = with_current_names(stored, decoder)
    assert list(upgraded) == ["score_layer.kernel", "score_layer.bias.momentum"]


def test_the_transformers_names_in_run_format_2():
    """These names are stored in users' runs. Changing one needs a new format and a migration."""
    projections = [f"to_{name}" for name in ("query", "key", "value", "output")]
    dense = ["from_regions", "to_logits"]
    norms = ["encoder_norm", "decoder_norm"]
    for layer, kinds in {"encoder.0": ["self"], "decoder.0": ["self", "cross"]}.items():
        attentions = [f"{layer}.{kind}_attention" for kind in kinds]
        dense += [f"{attention}.{name}" for attention in attentions for name in projections]
        dense += [f"{layer}.feed_forward.{name}" for name in ("expand", "contract")]
        norms += [f"{name}_norm" for name in (*attentions, f"{layer}.feed_forward")]
    decoder = tiny(Transformer, layers=1, standardize=False, word_prior=False)
    assert set(named_weights(decoder)) == {
        "embedding.embeddings",
        *(f"{layer}.{weight}" for layer in dense for weight in ("kernel", "bias")),
        *(f"{layer}.{weight}" for layer in norms for weight in ("gamma", "beta")),
    }
