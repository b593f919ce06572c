"""What is measured after each epoch: losses on the references, and the scores of captions."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfscst.config.settings import Config, Stage, TransformationStage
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
from tfscst.training.objectives import CrossEntropy, Mean, Objective, Reward, Transformation
from tfscst.training.previews import Previewer

_PREVIEWED_IMAGES = 12
_IMAGES_A_BATCH = 20
_REPORTED = ("loss", "state_loss")

_Losses = Callable[[Batch], dict[str, Mean]]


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
        self._corpus, self._max_length = corpus, config.decoder.max_length
        self._writer = CaptionWriter(decoder, corpus.vocabulary, self._max_length)
        cycle = np.random.RandomState(0).permutation(len(corpus.validation))
        self._other_image = np.roll(cycle, 1)[np.argsort(cycle)]
        previewed = sorted(cycle[:_PREVIEWED_IMAGES].tolist())
        self.previews = Previewer(decoder, teacher, corpus, reward, config, previewed).previews

    def scores(self, stage: Stage) -> Scores:
        if isinstance(stage, TransformationStage) and self.teacher:
            return self._measure(self._transformation)
        return (self._caption_scores() if stage.captions else {}) | self._measure(self._xe)

    def _caption_scores(self) -> Scores:
        """`CIDEr_shuffled` is a control: the score when each image is swapped for another."""
        written = self._writer.write_all(self._corpus.validation_features, "Validating")
        captions = [caption.text for caption in written]
        shuffled = self._scorer.cider([captions[image] for image in self._other_image])
        return self._scorer.scores(captions) | {"CIDEr_shuffled": shuffled}

    def _measure(self, losses: _Losses) -> Scores:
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

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer([example.captions for example in self._corpus.validation])

    @cached_property
    def _xe(self) -> _Losses:
        guidance = Guidance(self.teacher.decoder, 0) if self.teacher else None
        references = self._corpus.validation_references.shape[0]
        return self._compiled(CrossEntropy(self._max_length, references, guidance=guidance))

    @cached_property
    def _transformation(self) -> _Losses:
        assert self.teacher
        return self._compiled(Transformation(self.teacher.decoder))

    def _compiled(self, objective: Objective) -> _Losses:
        def losses(batch: Batch) -> dict[str, Mean]:
            noise = Noise(0, tf.constant(0), batch["example_id"], training=False)
            return objective(self.decoder, batch, noise)

        return tf.function(losses, jit_compile=True, autograph=False)
