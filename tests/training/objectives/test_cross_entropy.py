"""Cross-entropy's gradient, against plain differentiation and Keras's own loss."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import (
    BATCH,
    REFERENCES,
    assert_gradients_of,
    check_cross_entropy,
    check_scheduled_sampling,
    rng_of,
    training_gradients,
    xe_targets,
)
from tiny_models import EVERY_KIND, UsersStack, plain_logits, tiny

from tfscst import FC, Att2all, CrossEntropy, Transformer
from tfscst.text.vocabulary import PAD


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_cross_entropy_matches_plain_differentiation(kind):
    check_cross_entropy(kind, use_xla=kind in (Att2all, Transformer, UsersStack))


@pytest.mark.parametrize(
    ("kind", "feed"),
    [(Att2all, "sample"), (FC, "greedy"), (Transformer, "sample"), (UsersStack, "greedy")],
)
def test_scheduled_sampling_reads_its_own_words_but_predicts_the_references(kind, feed):
    check_scheduled_sampling(kind, feed)


def test_label_smoothing_is_kerass():
    decoder, targets = tiny(FC), xe_targets()
    objective = CrossEntropy(5, feed=None, label_smoothing=0.2)
    gradients, means = training_gradients(decoder, objective, BATCH)

    def loss():
        logits = plain_logits(decoder, BATCH, targets, rng_of([0, 1, 2]))
        losses = keras.losses.categorical_crossentropy(np.eye(9)[targets], logits, True, 0.2)
        return tf.reduce_sum(losses[targets != PAD])

    assert float(means["loss"].total) == pytest.approx(
        assert_gradients_of(loss, decoder, gradients)
    )


def test_targets_replace_the_references():
    decoder, other = tiny(FC), REFERENCES[::-1]
    given = BATCH | {"targets": other, "target_mask": other != PAD}
    plain, replaced, with_targets = (
        float(training_gradients(decoder, CrossEntropy(5), batch)[1]["loss"].total)
        for batch in (BATCH, BATCH | {"references": other}, given)
    )
    assert with_targets == replaced != plain
