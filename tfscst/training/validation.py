"""What is measured after each epoch: losses on the references, and the scores of captions."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfscst.config.settings import Config, Stage, TeacherStage, TransformationStage
from tfscst.evaluation.metrics import Scorer
from tfscst.features.batches import batches
from tfscst.inference.writer import CaptionWriter
from tfscst.models.decoder import Batch, Decoder
from tfscst.runs.state import Scores
from tfscst.support.terminal import progress
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.guidance import Guidance
from tfscst.training.noise import Noise
from tfscst.training.objectives import CrossEntropy, Mean, Reward, Transformation
from tfscst.training.previews import Previewer

_PREVIEWED_IMAGES = 12
_IMAGES_A_BATCH = 20
_REPORTED = ("loss", "state_loss", "loss_shuffled")

_compiled = tf.function(jit_compile=True, autograph=False)


class Validator:
    """Follows the decoder's weights as they change. A student comes with its teacher."""

    def __init__(
        self,
        decoder: Decoder,
        teacher: FrozenTeacher | None,
        corpus: Corpus,
        reward: Reward,
        config: Config,
    ) -> None:
        self.decoder, self.teacher = decoder, teacher
        self._corpus, max_length = corpus, config.decoder.max_length
        self._scorer = Scorer([example.captions for example in corpus.validation])
        self._writer = CaptionWriter(decoder, corpus.vocabulary, max_length)
        self._xe = CrossEntropy(
            max_length,
            captions_per_image=corpus.validation_references.shape[0],
            guidance=Guidance(teacher.decoder, 0) if teacher else None,
        )
        cycle = np.random.RandomState(0).permutation(len(corpus.validation))
        self._other_image = np.roll(cycle, 1)[np.argsort(cycle)]
        previewed = sorted(cycle[:_PREVIEWED_IMAGES].tolist())
        self.previews = Previewer(decoder, teacher, corpus, reward, config, previewed).previews

    def scores(self, stage: Stage) -> Scores:
        if isinstance(stage, TeacherStage):
            return self._measure(self._teacher_losses)
        if isinstance(stage, TransformationStage):
            return self._measure(self._transformation_loss)
        return self._caption_scores() | self._measure(self._losses)

    def _caption_scores(self) -> Scores:
        """`CIDEr_shuffled` is a control: the score when each image is swapped for another."""
        written = self._writer.write_all(self._corpus.validation_features, "Validating")
        captions = [caption.text for caption in written]
        shuffled = self._scorer.cider([captions[image] for image in self._other_image])
        return self._scorer.scores(captions) | {"CIDEr_shuffled": shuffled}

    def _measure(self, losses: Callable[[Batch], dict[str, Mean]]) -> Scores:
        corpus, count = self._corpus, len(self._corpus.validation)
        dataset = batches(
            corpus.validation_features,
            range(count),
            min(_IMAGES_A_BATCH, count),
            self.decoder.reads_regions,
            corpus.validation_references,
            teacher_states=self.teacher.validation_states if self.teacher else None,
        )
        parts = []
        with progress("Validation loss", len(dataset)) as bar:
            for batch in dataset:
                parts.append(losses(batch))
                bar.advance()
        sums = {name: np.sum([it[name] for it in parts], axis=0, dtype="f8") for name in parts[0]}
        return {name: float(np.divide(*sums[name])) for name in _REPORTED if name in sums}

    @_compiled
    def _losses(self, batch: Batch) -> dict[str, Mean]:
        return self._xe(self.decoder, batch, _no_dropout(batch))

    @_compiled
    def _teacher_losses(self, batch: Batch) -> dict[str, Mean]:
        """`loss_shuffled` is a control: the loss when each image starts from another's state."""
        states = self.decoder.initial_hidden(batch)
        own, shuffled = (
            self._losses({**batch, "initial_hidden": it})["loss"]
            for it in (states, tf.roll(states, 1, axis=0))
        )
        return {"loss": own, "loss_shuffled": shuffled}

    @_compiled
    def _transformation_loss(self, batch: Batch) -> dict[str, Mean]:
        assert self.teacher
        return Transformation(self.teacher.decoder)(self.decoder, batch, _no_dropout(batch))


def _no_dropout(batch: Batch) -> Noise:
    return Noise(0, tf.constant(0), batch["example_id"], training=False)
