"""The base class of the LSTM decoders, which holds their speed-ups. It changes no result."""

import tensorflow as tf

from tfscst.models.captions import Captions, Scored, Steps
from tfscst.models.decoder import Decoder, EncodedImage
from tfscst.models.dropout import Dropout
from tfscst.models.output_layer import score_steps
from tfscst.models.scratch.recurrent.distinct_words import embed_distinct
from tfscst.models.scratch.recurrent.products import intercepted, live_product
from tfscst.models.scratch.recurrent.replay import Replay
from tfscst.models.stepper import Activations, Stepper, recorded_steps
from tfscst.models.tensors import Nest


class RecurrentDecoder(Decoder):
    """A decoder with a small state, whose step multiplies through `step_product`."""

    def make_stepper(self, image: EncodedImage) -> Stepper:
        return _RecordingStepper(self, image)

    def score(
        self, image: EncodedImage, captions: Captions, targets: tf.Tensor | None = None
    ) -> Scored:
        """Scores captions by replaying the steps that generated them, or that read them now."""
        steps = recorded_steps(self.make_stepper(image), captions)
        replay = Replay(Stepper(self, image), captions, steps)
        return score_steps(self, replay.differentiable_steps(), captions, targets)


class _RecordingStepper(Stepper):
    """Skips finished rows and repeated words, and records each product for the replay."""

    def embed(self, ids: tf.Tensor) -> tf.Tensor:
        return embed_distinct(self.decoder, ids)

    def step(
        self, state: Nest, inputs: tf.Tensor, live: tf.Tensor, dropout: Dropout
    ) -> tuple[Nest, Steps]:
        products = []

        def record(operand: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
            products.append(live_product(live, operand, matrix))
            return products[-1]

        with intercepted(record):
            next_state, step = super().step(state, inputs, live, dropout)
        return next_state, step._replace(activations=Activations(state, inputs, tuple(products)))
