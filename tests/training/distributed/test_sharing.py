"""Validation and extraction use all the devices of a machine."""

import json
import subprocess
import sys

import pytest

# A process of its own, because TensorFlow's devices can be set up only once.
PROGRAM = """
import json, sys
from tfscst.support.backend import load_tensorflow
load_tensorflow()
import numpy as np, tensorflow as tf
from tfscst.config.loading import load_config
from tfscst.features.devices import SharedFunction, devices_to_share
from tfscst.training.strategy import choose_strategy
from tfscst.features.encoder import Encoder

settings = {"encoder.preset": "builtin:random", "encoder.image_size": 32, "cpu_replicas": 2}
config = load_config("fc", settings)
strategy, _ = choose_strategy(config)
with strategy.scope():
    weight = tf.Variable(0)
for replica, copy in enumerate(weight.values):  # so that a result shows which copy was read
    copy.assign(10 * (replica + 1))
devices = devices_to_share(config)
shared = SharedFunction(lambda x: x + weight, strategy, jit_compile=True)
results = [result for _, result in shared.each(map(tf.constant, range(5)))]
photos = list(np.random.default_rng(0).integers(0, 256, (13, 32, 32, 3), np.uint8))
photos[2] = b"no photo"
encoders = Encoder(config.encoder), Encoder(config.encoder, devices)
alone, together = (list(encoder.encode_files(photos)) for encoder in encoders)
same = [type(a) is type(b) and (at == 2 or np.array_equal(a[1], b[1]))
        for at, (a, b) in enumerate(zip(alone, together, strict=True))]
from tfscst import CaptionEstimator
CaptionEstimator.load(sys.argv[1]).export(sys.argv[2])  # which checks itself
print(json.dumps([list(map(int, results)), same]))
"""


@pytest.mark.slow
def test_batches_go_to_each_device_in_turn_and_come_back_in_order(trained, tmp_path):
    """A model is exported too, since its encoder's weights are then mirrored."""
    command = [sys.executable, "-c", PROGRAM, trained, tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    sums, same_features = json.loads(ended.stdout)
    assert sums == [10, 21, 12, 23, 14]
    assert same_features == [True] * 13
