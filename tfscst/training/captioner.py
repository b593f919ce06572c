"""The Keras model that trains a decoder: one `train_step` for every objective."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tfscst.models.decoder import Batch, Decoder
from tfscst.support.allocator import reuse_large_buffers
from tfscst.training.noise import Noise
from tfscst.training.objectives import Mean, Objective

Logs = dict[str, tf.Tensor]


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
    """

    train_function: Callable[..., Logs] | None

    def __init__(self, decoder: Decoder, seed: int = 0) -> None:
        super().__init__()
        self.decoder, self.seed = decoder, seed
        self.built = True

    def compile(
        self,
        optimizer: keras.optimizers.Optimizer,
        objective: Objective,
        jit_compile: bool = True,
        run_eagerly: bool = False,
    ) -> None:
        # Keras would put the whole step under XLA, which cannot hold a sum across replicas.
        super().compile(optimizer=optimizer, jit_compile=False, run_eagerly=run_eagerly)
        self.objective, self._use_xla = objective, jit_compile
        self._means = {name: keras.metrics.Mean(name=name) for name in objective.logged}
        objective.build(self.decoder)
        self._weights_when_compiled = len(self.trainable_weights)
        self.optimizer.build(self.trained_weights)
        self._for_host = self._compiled(
            lambda batch: objective.for_host(self.decoder, batch, self._noise(batch))
        )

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
        if replicas.num_replicas_in_sync == 1:
            return self._compiled(lambda batch: self._update(*self.gradients(batch)))(batch)
        own = self._compiled(self.gradients)(batch)
        gradients, means = replicas.all_reduce("SUM", own)
        # Keras clips and then sums across replicas again. Giving it the whole gradient on one
        # replica, and zeros on the others, makes both come out right.
        is_first = tf.cast(tf.equal(replicas.replica_id_in_sync_group, 0), tf.float32)
        return self._update([gradient * is_first for gradient in gradients], means)

    def gradients(self, batch: Batch) -> tuple[list[tf.Tensor], dict[str, Mean]]:
        """Returns the dense gradients of this replica's summed loss, and the objective's means."""
        batch = _with_defaults(batch)
        with tf.GradientTape() as tape:
            means = self.objective(self.decoder, batch, self._noise(batch))
            loss = self.optimizer.scale_loss(means["loss"].total)
        if len(self.trainable_weights) != self._weights_when_compiled:
            raise ValueError(
                "The decoder made weights in its first step. Call `build(input_shape)` on each "
                "of its layers in `__init__`."
            )
        gradients = tape.gradient(
            loss,
            [weight.value for weight in self.trained_weights],
            unconnected_gradients=tf.UnconnectedGradients.ZERO,
        )
        return [tf.convert_to_tensor(gradient) for gradient in gradients], means

    def with_host_work(self, batch: Batch) -> Batch:
        """Runs eagerly on each replica, before `train_step` or `gradients`."""
        if not self.objective.needs_host:
            return batch
        batch = _with_defaults(batch)
        return self.objective.host_work(self._for_host(batch), batch)

    def _noise(self, batch: Batch) -> Noise:
        return Noise(self.seed, self.optimizer.iterations, batch["example_id"])

    def _update(self, gradients: list[tf.Tensor], means: dict[str, Mean]) -> Logs:
        share = tf.math.divide_no_nan(1.0, means["loss"].count)
        self.optimizer.apply([it * share for it in gradients], self.trained_weights)
        logs = {name: tf.math.divide_no_nan(*mean) for name, mean in means.items()}
        for name, value in logs.items():
            self._means[name].update_state(value, sample_weight=means[name].count)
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
            batch = next(batches)
            if self.objective.needs_host:
                batch = strategy.run(self.with_host_work, (batch,))
            return step(batch)

        self.train_function = train_function

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        """The decoder is built when it is made."""


def _with_defaults(batch: Batch) -> Batch:
    images = tf.shape(batch["mean"])[0]
    first = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32) * 2**16
    defaults = {"weight": tf.ones([images]), "example_id": first + tf.range(images)}
    return {**defaults, **batch, "references": tf.cast(batch["references"], tf.int32)}
