"""Batches of ready-made features, whose images have uneven numbers of regions."""

import numpy as np
import pytest
import tensorflow as tf
from gradient_checks import REFERENCES
from tiny_models import FEATURE_SIZE, SHIPPED, as_tensors, compiled, features

from tfscst import CrossEntropy, as_teacher, beam_search


@pytest.mark.parametrize(
    ("kind", "role"),
    [*((kind, lambda decoder: decoder) for kind in SHIPPED), (SHIPPED[0], as_teacher)],
)
def test_padding_regions_changes_no_output(kind, role):
    decoder, chance = role(kind(9, FEATURE_SIZE, None, 8)), np.random.default_rng(0)
    for weight in decoder.trainable_weights:
        weight.assign(chance.normal(0, 0.7, weight.shape))
    batch, captioner = {**features(3), "references": REFERENCES}, compiled(decoder, CrossEntropy(5))
    is_real = np.arange(7)[:, None] < batch["region_count"][:, None, None]
    junk = np.where(is_real, np.pad(batch["regions"], [(0, 0), (0, 3), (0, 0)]), np.float32(50))
    plain, padded = (
        tf.nest.flatten([beam_search(decoder, given, 2, 5), captioner.gradients(given)])
        for given in map(as_tensors, (batch, batch | {"regions": junk}))
    )
    for found, wanted in zip(padded, plain, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
