"""What Keras promises of a model, for every decoder."""

import json
import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import BATCH, REFERENCES
from tiny_models import EVERY_KIND, SHIPPED, UsersStack, as_tensors, plain_logits, tiny

from tfscst import FC, Captioner, Transformer, UpDown, as_student, as_teacher
from tfscst.text.vocabulary import PAD, UNKNOWN


class Explicit(FC):
    def __init__(self, words, feature_size, locations, units, dropout):
        super().__init__(words, feature_size, locations, units, dropout)


class WithKeywordsOnly(FC):
    def __init__(self, *, label, **kwargs):
        super().__init__(**kwargs)


DECODERS = {
    **{kind.__name__: lambda kind=kind: tiny(kind) for kind in (*EVERY_KIND, Explicit)},
    "keywords only": lambda: tiny(WithKeywordsOnly, label="mine"),
    "own argument": lambda: tiny(UsersStack, blocks=3),
    "teacher": lambda: tiny(FC, role=lambda decoder: as_teacher(decoder, max_length=3)),
    "student": lambda: tiny(UpDown, role=as_student),
}


@pytest.mark.parametrize("name", DECODERS)
def test_call_config_and_saving(name, tmp_path):
    decoder, batch = DECODERS[name](), as_tensors(BATCH)
    logits, is_token = decoder(batch).numpy(), REFERENCES != PAD
    words = np.where(REFERENCES < 9, REFERENCES, UNKNOWN).transpose(2, 0, 1)
    wanted = np.moveaxis(plain_logits(decoder, batch, words), 0, 2)
    np.testing.assert_allclose(logits[is_token], wanted[is_token], atol=1e-4)
    assert np.abs(decoder(batch, training=True) - logits)[is_token].max() > 0.01

    config = json.loads(json.dumps(decoder.get_config()))
    assert (config["words"], config["units"], config["dropout"]) == (9, 6, 0.25)
    assert json.loads(json.dumps(type(decoder).from_config(config).get_config())) == config

    decoder.save(tmp_path / "decoder.keras")
    loaded = keras.saving.load_model(tmp_path / "decoder.keras")
    assert (type(loaded), loaded.name) == (type(decoder), decoder.name)
    np.testing.assert_array_equal(loaded(batch), logits)


def test_sizes_that_were_given_by_position_are_saved():
    config = FC(9, 3, 4, 2, 0.1, global_feature=True).get_config()
    sizes = {"words": 9, "feature_size": 3, "locations": 4, "units": 2, "dropout": 0.1}
    assert config.items() >= (sizes | {"global_feature": True}).items()
    of_an_earlier_release = config | {"positional_arguments": 5}
    assert FC.from_config(of_an_earlier_release).get_config() == config


@pytest.mark.parametrize("kind", [*SHIPPED, UsersStack])
def test_summary_gives_every_layers_shape(kind):
    decoder, lines = tiny(kind, name="birds"), []
    for model in (decoder, Captioner(decoder)):
        model.summary(line_length=120, print_fn=lambda text, **_: lines.append(text))
        assert '"birds"' in lines[-1]
        assert f"Total params: {decoder.count_params():,}" in lines[-1]
        assert len(re.findall(r"│ \(None, \d+\) ", lines[-1])) == len(decoder.layers)


@pytest.mark.parametrize("kind", [FC, Transformer, UsersStack])
def test_a_loop_of_ones_own_gets_gradients_through_call(kind):
    decoder = tiny(kind)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(decoder(as_tensors(BATCH), training=True)[REFERENCES != PAD] ** 2)
    gradients = tape.gradient(loss, decoder.trainable_weights)
    assert all(np.isfinite(tf.convert_to_tensor(gradient)).all() for gradient in gradients)


@pytest.mark.slow
def test_another_process_loads_a_model_having_only_imported_tfscst(tmp_path):
    Captioner(decoder := tiny(Transformer)).save(tmp_path / "a.keras")
    script = "import keras, tfscst; print(keras.saving.load_model('a.keras').count_params())"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert int(printed) == decoder.count_params()
