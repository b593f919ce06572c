"""Takes two float16 steps on two CPU replicas, and prints what each did to each replica."""

import json

import keras
import numpy as np
import tensorflow as tf
from tiny_models import as_tensors, features, padded, tiny

from tfscst import FC, Captioner, CrossEntropy
from tfscst.config.loading import load_config
from tfscst.training.strategy import choose_strategy

strategy, _ = choose_strategy(load_config("fc", {"cpu_replicas": 2}))
with strategy.scope():
    captioner = Captioner(tiny(FC))
    captioner.compile(
        keras.optimizers.Adam(0.1, clipvalue=0.1), CrossEntropy(3), precision="float16"
    )
captioner.make_train_function()


def copies(variable):
    return [copy.numpy() for copy in strategy.experimental_local_results(variable.value)]


def step(weight_of_second):
    batch = features(1) | {"references": padded([[[4, 5, 2]]], 3)}
    parts = [as_tensors(batch | {"weight": [weight]}) for weight in (1.0, weight_of_second)]
    finite = [captioner.optimizer.check_finite(captioner.gradients(part)[0]) for part in parts]
    before = copies(kernel := captioner.decoder.to_logits.kernel)
    spread = strategy.experimental_distribute_values_from_function(
        lambda context: parts[context.replica_id_in_sync_group]
    )
    logs = captioner.train_function(iter([spread]))
    assert tf.math.is_finite(logs["loss"])
    return {
        "overflows": [not is_finite for is_finite in finite],
        "moved": [not np.array_equal(*pair) for pair in zip(before, copies(kernel), strict=True)],
        "scales": list(map(float, copies(captioner.optimizer.dynamic_scale))),
    }


print(json.dumps([step(10_000.0), step(1.0)]))
