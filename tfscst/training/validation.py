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
_REFERENCES_A_BATCH = 100
_REPORTED = ("loss", "state_loss")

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
        self._encode = FrozenTeacher(decoder, corpus).encode
        cycle = np.random.RandomState(0).permutation(len(corpus.validation))
        self._other_image = np.roll(cycle, 1)[np.argsort(cycle)]
        previewed = sorted(cycle[:_PREVIEWED_IMAGES].tolist())
        self.previews = Previewer(decoder, teacher, corpus, reward, config, previewed).previews

    def scores(self, stage: Stage) -> Scores:
        if isinstance(stage, TeacherStage):
            return self._teacher_scores()
        states = self.teacher.validation_states if self.teacher else None
        if isinstance(stage, TransformationStage):
            return self._measure(self._transformation_loss, states)
        return self._caption_scores() | self._measure(self._losses, states)

    def _teacher_scores(self) -> Scores:
        """`loss_shuffled` is a control: the loss when each image starts from another's state."""
        states = self._encode(self._corpus.validation_features, self._corpus.validation_references)
        own, shuffled = (
            self._measure(self._losses, it)["loss"] for it in (states, states[self._other_image])
        )
        return {"loss": own, "loss_shuffled": shuffled}

    def _caption_scores(self) -> Scores:
        """`CIDEr_shuffled` is a control: the score when each image is swapped for another."""
        written = self._writer.write_all(self._corpus.validation_features, "Validating")
        captions = [caption.text for caption in written]
        shuffled = self._scorer.cider([captions[image] for image in self._other_image])
        return self._scorer.scores(captions) | {"CIDEr_shuffled": shuffled}

    def _measure(
        self, losses: Callable[[Batch], dict[str, Mean]], teacher_states: np.ndarray | None
    ) -> Scores:
        corpus, count = self._corpus, len(self._corpus.validation)
        dataset = batches(
            corpus.validation_features,
            range(count),
            corpus.validation_references.images_within(_REFERENCES_A_BATCH),
            self.decoder.attends,
            corpus.validation_references,
            teacher_states=teacher_states,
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
    def _transformation_loss(self, batch: Batch) -> dict[str, Mean]:
        assert self.teacher
        return Transformation(self.teacher.decoder)(self.decoder, batch, _no_dropout(batch))


def _no_dropout(batch: Batch) -> Noise:
    return Noise(0, tf.constant(0), batch["example_id"], training=False)
