"""The Keras model that trains a decoder: one `train_step` for every objective."""

import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, get_args

import keras
import tensorflow as tf

from tfscst.config.values import Precision
from tfscst.decoding.loop import leading_size
from tfscst.models.decoder import Batch, Decoder, Nest
from tfscst.models.precision import computing_in
from tfscst.models.rng import StatelessRng
from tfscst.objectives.cross_entropy import Mean, Objective
from tfscst.support.allocator import reuse_large_buffers

Logs = dict[str, tf.Tensor]
Sums = tuple[list[tf.Tensor], dict[str, Mean]]
"""The dense gradients of a summed loss, and the objective's means."""

_FIRST_LOSS_SCALE = 2.0**7  # low, because the loss is a sum and not yet a mean


class Captioner(keras.Model):
    """Wraps a decoder for `compile` and `fit`.

    A batch is a dictionary, whose axes after the first have fixed sizes:

    - `mean` [images, size], and `regions` [images, regions, size] if the decoder attends or
      has an HSG teacher;
    - `references` [images, references, length]: ids, then EOS, then padding;
    - optionally `region_count`, `weight` (0 for a row that pads the batch) and `example_id`
      (which keys the random draws), each [images];
    - optionally `teacher_state` [images, n], a frozen teacher's initial state, which spares each
      step its encoder.

    Args:
        seed: decides dropout and sampling, with the optimizer's step count.

    Attributes (internal):
        before_step: is called when a step's input and rewards are ready, and no weight has changed.
        input_seconds: how long the last step waited for its batch.
    """

    train_function: Callable[..., Logs] | None

    def __init__(self, decoder: Decoder, seed: int = 0) -> None:
        super().__init__()
        self.decoder, self.seed = decoder, seed
        self.before_step: Callable[[], None] = lambda: None
        self.input_seconds = 0.0
        self.built = True

    def compile(
        self,
        optimizer: keras.optimizers.Optimizer,
        objective: Objective,
        jit_compile: bool = True,
        run_eagerly: bool = False,
        *,
        precision: Precision = "float32",
        micro_batches: int = 1,
    ) -> None:
        """The last two are as in a config. `float16` wraps the optimizer for loss scaling."""
        if precision not in get_args(Precision) or micro_batches < 1:
            raise ValueError(f"Give one of {get_args(Precision)}, and micro_batches of 1 or more.")
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        # Keras would sum across replicas a second time, and only after it has clipped.
        inner._all_reduce_sum_gradients = list
        if precision == "float16" and inner is optimizer:
            optimizer = keras.optimizers.LossScaleOptimizer(inner, _FIRST_LOSS_SCALE)
        # Keras would put the whole step under XLA, which cannot hold a sum across replicas.
        super().compile(optimizer=optimizer, jit_compile=False, run_eagerly=run_eagerly)
        self.objective, self._use_xla = objective, jit_compile
        self.precision, self.micro_batches = precision, micro_batches
        self._means = {name: keras.metrics.Mean(name=name) for name in objective.logged}
        objective.build(self.decoder)
        self._weights_when_compiled = len(self.trainable_weights)
        self.optimizer.build(self.trained_weights)
        self._for_host = self._compiled(self._find_for_host)

    @property
    def trained_weights(self) -> list[keras.Variable]:
        """The decoder's, and then the objective's."""
        return [*self.trainable_weights, *self.objective.weights.values()]

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return list(self._means.values())

    def train_step(self, batch: Batch) -> Logs:
        """Runs on each replica. Returns this step's logs, which are the same on all of them."""
        replicas = tf.distribute.get_replica_context()
        if replicas.num_replicas_in_sync == self.micro_batches == 1:
            return self._compiled(lambda batch: self._update(*self.gradients(batch)))(batch)
        gradients = self._compiled(self.gradients)
        first, *others = self._parts(_with_defaults(batch))
        sums = gradients(first)
        for part in others:
            with tf.control_dependencies(tf.nest.flatten(sums)):  # one at a time, to save memory
                sums = tf.nest.map_structure(tf.add, sums, gradients(part))
        return self._update(*replicas.all_reduce("SUM", sums))

    def gradients(self, batch: Batch, exact: bool = False) -> Sums:
        """Those of one replica, times the loss scale. `exact` ones are float32's, and unscaled."""
        batch = _with_defaults(batch)
        scale = 1.0 if exact else self.optimizer.scale_loss(1.0)
        with computing_in("float32" if exact else self.precision, scale):
            with tf.GradientTape() as tape:
                means = self.objective(self.decoder, batch, self._noise(batch))
                loss = scale * means["loss"].total
            gradients = tape.gradient(
                loss,
                [weight.value for weight in self.trained_weights],
                unconnected_gradients=tf.UnconnectedGradients.ZERO,
            )
        if len(self.trainable_weights) != self._weights_when_compiled:
            raise ValueError(
                "The decoder made weights in its first step. Call `build(input_shape)` on each "
                "of its layers in `__init__`."
            )
        return [tf.convert_to_tensor(gradient) for gradient in gradients], means

    def with_host_work(self, batch: Batch) -> Batch:
        """Runs eagerly on each replica, before `train_step` or `gradients`."""
        if not self.objective.needs_host:
            return batch
        batch = _with_defaults(batch)
        found = tf.concat([self._for_host(part) for part in self._parts(batch)], axis=0)
        return self.objective.host_work(found, batch)

    def _find_for_host(self, batch: Batch) -> tf.Tensor:
        with computing_in(self.precision):
            return self.objective.for_host(self.decoder, batch, self._noise(batch))

    def _parts(self, batch: Batch) -> list[Nest]:
        images, parts = leading_size(batch["mean"]), self.micro_batches
        edges = [images * part // parts for part in range(parts + 1)]
        return [{key: it[a:b] for key, it in batch.items()} for a, b in pairwise(edges)]

    def _noise(self, batch: Batch) -> StatelessRng:
        return StatelessRng(self.seed, self.optimizer.iterations, batch["example_id"])

    def _update(self, gradients: list[tf.Tensor], means: dict[str, Mean]) -> Logs:
        share = tf.math.divide_no_nan(1.0, means["loss"].count)
        self.optimizer.apply([it * share for it in gradients], self.trained_weights)
        logs = {name: tf.math.divide_no_nan(*mean) for name, mean in means.items()}
        for name, value in logs.items():
            self._means[name].update_state(value, sample_weight=means[name].count)
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            logs["loss_scale"] = self.optimizer.scale_loss(1.0)
        return logs

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.run_eagerly:
            return function
        return tf.function(function, jit_compile=self._use_xla, autograph=False)

    # Keras's own versions of the next two reduce whole batches, and scalars along an axis, which
    # fails across workers.

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is not None and not force:
            return
        strategy = self.distribute_strategy

        def run(batch: Batch) -> Logs:
            return strategy.experimental_local_results(strategy.run(self.train_step, (batch,)))[0]

        step = run if self.run_eagerly else tf.function(run, autograph=False)

        def train_function(batches: Iterator[Batch]) -> Logs:
            reuse_large_buffers()  # each epoch's iterator undoes it
            started = time.perf_counter()
            batch = next(batches)
            self.input_seconds = time.perf_counter() - started
            if self.objective.needs_host:
                batch = strategy.run(self.with_host_work, (batch,))
            self.before_step()
            return step(batch)

        self.train_function = train_function

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """The decoder is built when it is made."""


def _with_defaults(batch: Batch) -> Batch:
    images = tf.shape(batch["mean"])[0]
    first = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32) * 2**16
    defaults = {"weight": tf.ones([images]), "example_id": first + tf.range(images)}
    return {**defaults, **batch, "references": tf.cast(batch["references"], tf.int32)}
