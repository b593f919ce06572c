"""The Keras model that trains a decoder: one `train_step` for every objective."""

import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, Self, get_args

import keras
import tensorflow as tf

from tfscst.config.values import Precision
from tfscst.models.decoder import Decoder, check_method_names
from tfscst.models.decoding.beam import beam_search
from tfscst.models.layers import registered
from tfscst.models.randomness import StatelessRng
from tfscst.models.tensors import Batch, Nest, shape_of
from tfscst.support.allocator import reuse_large_buffers
from tfscst.support.precision import computing_in
from tfscst.support.private_api import PrebuiltModel, skip_gradient_sum
from tfscst.training.objectives.base import DrawnCaptions, Means, Objective, StepInput

Logs = dict[str, tf.Tensor]

_FIRST_LOSS_SCALE = 2.0**7  # low, because the loss is a sum and not yet a mean
_IDS_A_REPLICA = 2**16  # the default `example_id`s of two replicas lie so far apart


@registered
class Captioner(PrebuiltModel):
    """Wraps a decoder for `compile`, `fit`, `evaluate` and `predict`.

    A batch is a dictionary, whose axes after the first have fixed sizes:

    - `mean` [images, size], and `regions` [images, regions, size] if the decoder attends or has an
      HSG teacher. `predict` needs no more.
    - `references` [images, captions, length]: ids, then EOS, then padding. Rewards compare with
      them, and they are also the captions to learn, unless the batch has `targets`.
    - Optionally `targets`, the captions to learn in the decoder's own ids, and `target_mask`, which
      is false for their padding. Both are [images, captions, length].
    - Optionally `region_count`, `weight` (0 for an image that pads the batch) and `example_id`
      (which keys the random draws), each [images].
    - Optionally `teacher_state` [images, size], a frozen teacher's initial state, which spares each
      step the teacher's encoder.

    Args:
        seed: decides dropout and sampling, with the optimizer's step count.
        beam: the width of the search in `predict`. 1 is greedy decoding.
        max_length: the most tokens that `predict` writes.
        **kwargs: what every Keras model takes, such as `name`.

    Attributes (internal):
        before_step: is called when a step's input and rewards are ready, and no weight has changed.
        input_seconds: how long the last step waited for its batch.

    Example:
        >>> import keras, numpy as np
        >>> references = np.array([[[4, 2]], [[5, 2]]])  # one word, and then EOS
        >>> batch = {"mean": np.eye(2, dtype="float32"), "references": references}
        >>> captioner = tfscst.Captioner(tfscst.FC(words=6, feature_size=2, units=4))
        >>> captioner.compile(keras.optimizers.Adam(), tfscst.CrossEntropy(), run_eagerly=True)
        >>> captioner.fit(batch, verbose=0).history["length"]
        [1.0]
    """

    train_function: Callable[..., Logs] | None
    test_function: Callable[..., Logs] | None

    def __init__(
        self, decoder: Decoder, seed: int = 0, *, beam: int = 1, max_length: int = 20, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.decoder = decoder
        self.seed = seed
        self.beam = beam
        self.max_length = max_length
        self.before_step: Callable[[], None] = lambda: None
        self.input_seconds = 0.0
        self._means: dict[str, keras.metrics.Mean] = {}
        self._use_xla = True
        self.built = True

    def compile(
        self,
        optimizer: keras.optimizers.Optimizer,
        objective: Objective,
        jit_compile: bool = True,
        run_eagerly: bool = False,
        *,
        precision: Precision | None = None,
        micro_batches: int = 1,
    ) -> None:
        """Sets what `fit` minimises and `evaluate` measures.

        Args:
            precision: that of training's matrix products. The default is that of Keras's global
                dtype policy. `float16` wraps the optimizer for loss scaling.
            micro_batches: accumulate each step's gradient over so many parts, to save memory.
        """
        check_method_names(self.decoder)
        precision = precision or keras.config.dtype_policy().compute_dtype
        if precision not in get_args(Precision) or micro_batches < 1:
            raise ValueError(f"Give one of {get_args(Precision)}, and micro_batches of 1 or more.")
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        skip_gradient_sum(inner)
        if precision == "float16" and inner is optimizer:
            optimizer = keras.optimizers.LossScaleOptimizer(inner, _FIRST_LOSS_SCALE)
        # Keras would put the whole step under XLA, which cannot hold a sum across replicas.
        super().compile(optimizer=optimizer, jit_compile=False, run_eagerly=run_eagerly)
        self.objective = objective
        self.precision = precision
        self.micro_batches = micro_batches
        self._use_xla = jit_compile
        self._means = {name: keras.metrics.Mean(name=name) for name in objective.logged}
        objective.build(self.decoder)
        self._weights_when_compiled = len(self.trainable_weights)
        self.optimizer.build(self.trained_weights)
        self._compiled_draw = self._compiled(self._draw)

    @property
    def trained_weights(self) -> list[keras.Variable]:
        """The weights that the optimizer updates: the decoder's, and then the objective's."""
        return [*self.trainable_weights, *self.objective.weights.values()]

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return list(self._means.values())

    def call(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Returns the logits of reading a batch's captions: [images, captions, length, words]."""
        return self.decoder(batch, training=training)

    def train_step(self, batch: Batch, drawn: DrawnCaptions | None = None) -> Logs:
        """Updates the weights. Runs on each replica, and returns the same logs on all of them.

        Args:
            drawn: the result of `draw_and_reward`, if the objective needs one.
        """
        # Other strategies update the weights outside the replica, even if they have only one.
        is_alone = not tf.distribute.has_strategy() or isinstance(
            tf.distribute.get_strategy(), tf.distribute.OneDeviceStrategy
        )
        if is_alone and self.micro_batches == 1:
            whole_step = self._compiled(lambda *inputs: self._update(*self.gradients(*inputs)))
            return whole_step(batch, drawn)
        gradients, means = self._summed(self.gradients, batch, drawn)
        return self._update(gradients, means)

    def test_step(self, batch: Batch, drawn: DrawnCaptions | None = None) -> Logs:
        """Measures the objective in float32, without dropout, and changes no weight."""

        def measure(batch: Batch, drawn: DrawnCaptions | None) -> Means:
            return self.objective(self._step_input(batch, drawn, training=False))

        return self._log(self._summed(measure, batch, drawn))

    def predict_step(self, data: Nest) -> tf.Tensor:
        """Returns the ids of each image's best caption: [images, max_length]."""
        search = self._compiled(
            lambda batch: beam_search(self.decoder, batch, self.beam, self.max_length)
        )
        return search(_batch_of(data)).ids[:, 0]

    def gradients(
        self, batch: Batch, drawn: DrawnCaptions | None = None, *, exact: bool = False
    ) -> tuple[list[tf.Tensor], Means]:
        """Returns this replica's gradients of the summed loss, and the objective's means.

        The gradients are multiplied by the loss scale. With `exact` they are not, and they are
        computed in float32.
        """
        step = self._step_input(_with_defaults(batch), drawn, training=True)
        scale = 1.0 if exact else self.optimizer.scale_loss(1.0)
        with computing_in("float32" if exact else self.precision, self.decoder):
            with tf.GradientTape() as tape:
                means = self.objective(step)
                loss = scale * means["loss"].total
            variables = [weight.value for weight in self.trained_weights]
            gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        if len(self.trainable_weights) != self._weights_when_compiled:
            raise ValueError(
                "The decoder made weights in its first step. Call `build(input_shape)` on each "
                "of its layers in `__init__`."
            )
        return [tf.convert_to_tensor(gradient) for gradient in gradients], means

    def draw_and_reward(self, batch: Batch, training: bool = True) -> DrawnCaptions | None:
        """Returns a batch's rewarded captions, or None if the objective makes them in its step.

        A reward in Python cannot be compiled, and PPO reuses its samples. For those, this runs
        eagerly on each replica, before `train_step`, `test_step` or `gradients`.
        """
        if not self.objective.needs_host:
            return None
        batch = _with_defaults(batch)
        parts = [self._compiled_draw(part, training) for part, _ in self._parts(batch, None)]
        return self.objective.with_rewards(tf.nest.map_structure(_concatenated, *parts), batch)

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """Prints the decoder's layers, which hold all of the weights."""
        self.decoder.summary(*args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        decoder = keras.saving.serialize_keras_object(self.decoder)
        settings = {"seed": self.seed, "beam": self.beam, "max_length": self.max_length}
        return {"name": self.name, "decoder": decoder, **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"decoder": keras.saving.deserialize_keras_object(config["decoder"])})

    def get_compile_config(self) -> None:
        """Keeps the objective out of a saved model, because a reward may be any function."""

    # The next two replace Keras's own functions for two reasons. Keras combines the replicas' logs
    # in a way that fails across workers, and it cannot call Python in the middle of a step.

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            self.train_function = self.on_iterator(self.train_step, training=True)

    def make_test_function(self, force: bool = False) -> None:
        if self.test_function is None or force:
            self.test_function = self.on_iterator(self.test_step, training=False)

    def on_replicas(self, replica_step: Callable[..., Logs]) -> Callable[..., Logs]:
        """Returns a function that runs a step on all replicas, given their distributed inputs."""
        strategy = self.distribute_strategy

        def run(*inputs: Nest) -> Logs:
            return strategy.experimental_local_results(strategy.run(replica_step, inputs))[0]

        return run if self.run_eagerly else tf.function(run, autograph=False)

    def on_iterator(
        self, replica_step: Callable[..., Logs], training: bool
    ) -> Callable[[Iterator[Nest]], Logs]:
        """Returns a function that takes an iterator's next batch and runs its steps."""
        step = self.on_replicas(replica_step)
        updates = self.objective.updates if training else 1

        def on_next_batch(batches: Iterator[Nest]) -> Logs:
            reuse_large_buffers()  # each epoch's iterator undoes it
            started = time.perf_counter()
            batch = _batch_of(next(batches))
            self.input_seconds = time.perf_counter() - started
            inputs = [batch]
            if self.objective.needs_host:
                inputs.append(self.distribute_strategy.run(self.draw_and_reward, (batch, training)))
            self.before_step()
            logs = [step(*inputs) for _ in range(updates)]
            return logs[0] if updates == 1 else tf.nest.map_structure(_mean, *logs)

        return on_next_batch

    def _step_input(self, batch: Batch, drawn: DrawnCaptions | None, training: bool) -> StepInput:
        # Every update on drawn captions must drop the units that were dropped in drawing them.
        step = tf.reduce_max(drawn.rng_step) if drawn else self.optimizer.iterations
        rng = StatelessRng(self.seed, step, batch["example_id"], training)
        return StepInput(self.decoder, batch, rng, drawn)

    def _draw(self, batch: Batch, training: bool) -> DrawnCaptions:
        with computing_in(self.precision if training else "float32", self.decoder):
            return self.objective.draw(self._step_input(batch, None, training))

    def _summed(
        self, function: Callable[..., Nest], batch: Batch, drawn: DrawnCaptions | None
    ) -> Nest:
        """Returns the sum of a function's results over the micro-batches of all replicas."""
        compiled = self._compiled(function)
        first, *others = self._parts(_with_defaults(batch), drawn)
        sums = compiled(*first)
        for part in others:
            with tf.control_dependencies(tf.nest.flatten(sums)):  # one at a time, to save memory
                sums = tf.nest.map_structure(tf.add, sums, compiled(*part))
        return tf.distribute.get_replica_context().all_reduce("SUM", sums)

    def _parts(self, batch: Batch, drawn: DrawnCaptions | None) -> list[Nest]:
        """Cuts a batch and its drawn captions into micro-batches, and returns them as pairs."""
        images = shape_of(batch["mean"])[0]
        edges = [images * part // self.micro_batches for part in range(self.micro_batches + 1)]

        def cut(start: int, end: int) -> Nest:
            return tf.nest.map_structure(
                lambda tensor: None if tensor is None else tensor[start:end], (batch, drawn)
            )

        return [cut(start, end) for start, end in pairwise(edges)]

    def _update(self, gradients: list[tf.Tensor], means: Means) -> Logs:
        """Applies the gradients of the summed loss, divided by the loss's count."""
        scale = tf.math.divide_no_nan(1.0, means["loss"].count)
        self.optimizer.apply([gradient * scale for gradient in gradients], self.trained_weights)
        logs = self._log(means)
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            logs["loss_scale"] = self.optimizer.scale_loss(1.0)
        return logs

    def _log(self, means: Means) -> Logs:
        """Adds a step's means to the epoch's metrics, and returns their values."""
        logs = {name: tf.math.divide_no_nan(*mean) for name, mean in means.items()}
        for name, value in logs.items():
            self._means[name].update_state(value, sample_weight=means[name].count)
        return logs

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.run_eagerly:
            return function
        use_xla = self._use_xla and self.decoder.supports_xla
        return tf.function(function, jit_compile=use_xla, autograph=False)


def _mean(*values: tf.Tensor) -> tf.Tensor:
    return tf.add_n(values) / len(values)


def _concatenated(*parts: tf.Tensor | None) -> tf.Tensor | None:
    return None if parts[0] is None else tf.concat(parts, axis=0)


def _batch_of(data: Nest) -> Batch:
    """Returns the batch in what Keras's data adapters yield, which may be a tuple of one."""
    return keras.utils.unpack_x_y_sample_weight(data)[0]


def _with_defaults(batch: Batch) -> Batch:
    """Adds the optional `weight` and `example_id`, and makes the references int32."""
    images = tf.shape(batch["mean"])[0]
    replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)
    defaults = {
        "weight": tf.ones([images]),
        "example_id": replica * _IDS_A_REPLICA + tf.range(images),
    }
    completed = {**defaults, **batch}
    if "references" in batch:
        completed["references"] = tf.cast(batch["references"], tf.int32)
    return completed
