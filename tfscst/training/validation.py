"""What is measured after each epoch: losses, captions' scores, previews and gradient variance."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.config.settings import Config
from tfscst.config.stages import Stage
from tfscst.data.examples import Example
from tfscst.features.devices import SharedFunction
from tfscst.inference.caption_writer import CaptionWriter
from tfscst.inference.confidence import calibrate, confidence_of
from tfscst.models.captions import Captions
from tfscst.models.decoder import Decoder, encode
from tfscst.models.decoding.rollout import Rollout, generate, random_sampler, with_greedy_row
from tfscst.models.randomness import StatelessRng
from tfscst.models.stepper import unroll
from tfscst.models.tensors import Batch, batch_major
from tfscst.models.weights import load_weights, named_weights, values_of, weights_digest
from tfscst.runs.contents import (
    EpochCaptions,
    ImageScores,
    Preview,
    RewardedCaption,
    ValidationPhoto,
)
from tfscst.runs.state import Calibration, Scores
from tfscst.support.files import json_digest
from tfscst.support.terminal import progress
from tfscst.text.metrics.scorer import Scorer
from tfscst.training.captioner import Captioner
from tfscst.training.corpus import Corpus
from tfscst.training.frozen_teacher import FrozenTeacher
from tfscst.training.launch import RunContext
from tfscst.training.objectives.base import DrawnCaptions, Means, Objective, StepInput
from tfscst.training.objectives.cross_entropy import CrossEntropy
from tfscst.training.objectives.hsg import Guidance, Transformation, state_losses
from tfscst.training.rewards.weighted import IdReward

_PREVIEWED_IMAGES = 12
_CAPTIONS_A_BATCH = 100
_LOGITS_A_BATCH = 50_000_000  # a loss holds several tensors of this size
_REPORTED_LOSSES = ("loss", "state_loss")
_SAMPLE_ROW = 0
_GREEDY_ROW = 1


class Validation(NamedTuple):
    """What validating a decoder's weights found."""

    scores: Scores
    by_image: ImageScores | None = None
    """Each image's CIDEr, on the chief alone, if the stage can caption."""
    calibration: Calibration | None = None
    """The confidence of these weights' captions, likewise."""
    captions: EpochCaptions | None = None
    """Each image's caption and its confidence, likewise."""


class _Written(NamedTuple):
    """The best caption of each validation image."""

    ids: np.ndarray
    """[images, positions]"""
    mean_log_probabilities: np.ndarray


class Validator:
    """Measures a decoder on the validation split, with its weights as they are at each call.

    Args:
        teacher: the teacher, if the decoder is an HSG student.
    """

    def __init__(
        self, decoder: Decoder, teacher: FrozenTeacher | None, context: RunContext
    ) -> None:
        self.decoder = decoder
        self._teacher = teacher
        self._context = context
        self._split = split = context.corpus.validation
        self._scorer = Scorer([example.captions for example in split.examples])
        self._digest = json_digest(
            [(example.photo.name, sorted(example.captions)) for example in split.examples]
        )
        self._writers: dict[int, CaptionWriter] = {}
        self._measured: dict[object, tuple[_Written, Scores]] = {}
        cross_entropy = CrossEntropy(
            max_length=context.config.decoder.max_length,
            captions_per_image=split.targets.shape[0],
            guidance=Guidance(teacher.decoder, weight=0) if teacher else None,
        )
        self._cross_entropy = self._compiled(cross_entropy)
        self._transformation = self._compiled(Transformation(teacher.decoder)) if teacher else None
        self._as_teacher = FrozenTeacher(decoder, context.corpus, context.workers, context.events)
        # One random cycle through the images gives each of them another to be swapped for.
        self._shuffled = np.random.RandomState(0).permutation(len(split))
        self._other_image = np.roll(self._shuffled, 1)[np.argsort(self._shuffled)]
        previewed = sorted(self._shuffled[:_PREVIEWED_IMAGES].tolist())
        # Captions are written as `caption` would write them, so that the scores are the user's.
        model = context.model
        self._writing = model.family.fast_decoder(model.encoder, keeps_conversion=False) or decoder
        self._converted_weights: str | None = None
        self._previewer = Previewer(
            self._writing, teacher, context.corpus, context.config, images=previewed
        )
        context.writer.keep_photos([_stored_photo(example) for example in split.examples])

    def captions_and_losses(self, stage: Stage, reward: IdReward) -> Validation:
        """Returns the scores of the decoder's captions, and its loss on the references."""
        workers = self._context.workers
        # A stage starts from weights that the stage before it has just validated.
        digest = workers.from_chief(partial(weights_digest, self.decoder))
        key = (digest, stage.validation_beam, stage.validation_loss_images)
        if key not in self._measured:
            written = self._write_captions(stage.validation_beam)
            states = self._teacher.validation_states if self._teacher else None
            self._measured[key] = (written, self._losses(stage, self._cross_entropy, states))
        written, losses = self._measured[key]
        scored = self._score(written, stage, reward) if workers.is_chief else Validation({})
        return scored._replace(scores=workers.from_chief(lambda: scored.scores) | losses)

    def teacher_losses(self, stage: Stage) -> Validation:
        """Returns a teacher's loss, and as a control its loss from another image's state."""
        states = self._as_teacher.encode(self._split)
        own = self._losses(stage, self._cross_entropy, states)
        shuffled = self._losses(stage, self._cross_entropy, states[self._other_image])
        return Validation({"loss": own["loss"], "loss_shuffled": shuffled["loss"]})

    def transformation_loss(self, stage: Stage) -> Validation:
        """Returns a student's mean distance from its teacher's initial state."""
        assert self._teacher and self._transformation
        states = self._teacher.validation_states
        return Validation(self._losses(stage, self._transformation, states))

    def previews(self, step: int, reward: IdReward) -> list[Preview]:
        self._update_writing_decoder()
        return self._previewer.previews(step, reward)

    def _update_writing_decoder(self) -> None:
        """Gives the weights to the decoder that writes captions, if that is another one."""
        if self._writing is self.decoder:
            return
        digest = weights_digest(self.decoder)
        if digest != self._converted_weights:
            load_weights(self._writing, values_of(named_weights(self.decoder)))
            self._writing.merge_adapters()
            self._converted_weights = digest

    def _write_captions(self, beam: int) -> _Written:
        """Captions every image. The workers share them."""
        context = self._context
        self._update_writing_decoder()
        if beam not in self._writers:
            settings = DecodingSettings(context.config.decoder.max_length, beam)
            self._writers[beam] = CaptionWriter(
                [self._writing], context.corpus.tokenizer, settings, strategy=context.strategy
            )

        def write(images: range) -> list[tuple[list[int], float]]:
            features = [self._split.features.part(images)]
            written = self._writers[beam].write_all(features, "Validating", context.events)
            return [(caption.ids.tolist(), caption.mean_log_probability) for caption in written]

        by_worker = context.workers.spread(len(self._split), write)
        ids, log_probabilities = zip(*chain(*by_worker), strict=True)
        return _Written(np.array(ids, np.int32), np.array(log_probabilities))

    def _score(self, written: _Written, stage: Stage, reward: IdReward) -> Validation:
        """Scores the captions, and as a control each against another image."""
        context = self._context
        ids, log_probabilities = written
        captions = list(map(context.corpus.tokenizer.decode, ids))
        scores, ciders = self._scorer.scores_and_ciders(captions)
        shuffled = self._scorer.cider_by_image([captions[image] for image in self._other_image])
        scores["CIDEr_shuffled"] = fmean(shuffled)
        if stage.metric == "METEOR":
            scores["METEOR"] = self._scorer.meteor(captions, context.meteor, context.events)
        if stage.metric == "reward":
            scores["reward"] = self._mean_reward(ids, reward)
        distances = context.corpus.validation_distances
        calibration = calibrate(log_probabilities, distances, ciders)
        confidence = confidence_of(
            context.corpus.summary, calibration, log_probabilities, distances.astype("f8")
        )
        shown = np.round(confidence, 3).tolist() if calibration.check.beats_chance else []
        return Validation(
            scores=scores,
            by_image=ImageScores(images=self._digest, CIDEr=ciders),
            calibration=calibration,
            captions=EpochCaptions(captions=captions, confidence=shown),
        )

    def _mean_reward(self, ids: np.ndarray, reward: IdReward) -> float:
        """Returns the mean reward of captions [images, positions]."""
        size = self._split.references.groups[0].images_within(_CAPTIONS_A_BATCH)
        rewards: list[float] = []
        with progress("Validation reward", len(ids), events=self._context.events) as bar:
            for start in range(0, len(ids), size):
                images = range(start, min(start + size, len(ids)))
                batch = self._context.corpus.for_reward(images)
                rewards += np.ravel(reward(ids[images, None], batch)).tolist()
                bar.advance(len(images))
        return fmean(rewards)

    def _losses(
        self, stage: Stage, measure: SharedFunction, teacher_states: np.ndarray | None
    ) -> Scores:
        """Returns an objective's losses on the stage's images, which the workers share."""
        chosen = sorted(self._shuffled[: stage.validation_loss_images])
        logits_a_caption = self.decoder.words * self._context.config.decoder.max_length
        captions_a_batch = min(_CAPTIONS_A_BATCH, _LOGITS_A_BATCH // logits_a_caption)

        def sum_losses(places: range) -> dict[str, np.ndarray]:
            images = [chosen[place] for place in places]
            batches = self._split.whole_batches(
                images, captions_a_batch, self.decoder.attends, teacher_states
            )
            by_batch = []
            with progress("Validation loss", len(images), events=self._context.events) as bar:
                for batch, means in measure.each(batches):
                    by_batch.append(means)
                    bar.advance(int(np.sum(batch["weight"])))
            return _summed(by_batch)

        sums = _summed(self._context.workers.spread(len(chosen), sum_losses))
        return {name: float(np.divide(*sums[name])) for name in _REPORTED_LOSSES if name in sums}

    def _compiled(self, objective: Objective) -> SharedFunction:
        """Returns a function that measures an objective on a batch, without dropout."""
        decoder = self.decoder

        def measure(batch: Batch) -> Means:
            rng = StatelessRng(0, tf.constant(0), batch["example_id"], training=False)
            return objective(StepInput(decoder, batch, rng))

        return SharedFunction(measure, self._context.strategy, jit_compile=decoder.supports_xla)


def _summed(parts: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Adds up the parts' totals and counts, by name."""
    return {name: np.sum([part[name] for part in parts], axis=0, dtype="f8") for name in parts[0]}


def _stored_photo(example: Example) -> ValidationPhoto:
    """Returns a validation image as a run stores it."""
    return {"image_id": example.id, "photo": str(example.photo), "references": example.captions}


@dataclass(eq=False)
class Previewer:
    """Captions the validation images with the indices `images`, for people to read."""

    decoder: Decoder
    teacher: FrozenTeacher | None
    corpus: Corpus
    config: Config
    images: Sequence[int]

    def __post_init__(self) -> None:
        self._compiled = SharedFunction(self._sample_and_greedy, None, self.decoder.is_traceable)

    def previews(self, step: int, reward: IdReward) -> list[Preview]:
        """Returns each image with a greedy and a sampled caption, as the manual lists them."""
        split = self.corpus.validation
        states = self.teacher.validation_states if self.teacher else None
        batch = split.features.read(self.images, self.decoder.attends)
        batch |= split.annotations(self.images, teacher_states=states)
        written = tf.nest.map_structure(np.asarray, self._compiled(batch, tf.constant(step)))
        rewards = reward(written["ids"], self.corpus.for_reward(self.images))

        def describe(place: int, row: int) -> RewardedCaption:
            text = self.corpus.tokenizer.decode(written["ids"][place, row])
            caption = RewardedCaption(caption=text, reward=float(rewards[place, row]))
            if self.teacher:
                is_word = written["word_mask"][place, row] > 0
                caption["state_losses"] = written["state_losses"][place, row][is_word].tolist()
            return caption

        return [
            {
                **_stored_photo(split.examples[image]),
                "greedy": describe(place, _GREEDY_ROW),
                "sample": describe(place, _SAMPLE_ROW),
            }
            for place, image in enumerate(self.images)
        ]

    def _sample_and_greedy(self, batch: Batch, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns `ids`, `word_mask` and any `state_losses`, each [images, 2, positions]."""
        decoder = self.decoder
        max_length = self.config.decoder.max_length
        image = encode(decoder, batch)
        rng = StatelessRng(self.config.seed, step, tf.constant(self.images))
        sampler = with_greedy_row(random_sampler(rng, 1, max_length))
        captions = generate(decoder, image, Rollout(2, max_length, sampler))
        written = {"ids": captions.ids, "word_mask": captions.word_mask(decoder.special_tokens.eos)}
        if self.teacher:
            # One more position, so that the last word of a caption that was cut off is read too.
            longer = Captions(_repeat_last(captions.ids), _repeat_last(captions.mask))
            hidden = batch_major(unroll(decoder.make_stepper(image), longer).hidden)
            losses = state_losses(decoder, self.teacher.decoder, batch, longer, hidden)
            written["state_losses"] = losses.after_each_token()[..., :-1]
        return written


def _repeat_last(tensor: tf.Tensor) -> tf.Tensor:
    return tf.concat([tensor, tensor[..., -1:]], axis=-1)


class GradientVariance:
    """Measures the variance of a step's gradient, as in the SCST paper's figure 4.

    It uses the captioner's current weights, and changes none.
    """

    def __init__(self, captioner: Captioner) -> None:
        self._captioner = captioner
        use_xla = captioner.decoder.supports_xla
        self._gradient = tf.function(self._flat_gradient, jit_compile=use_xla, autograph=False)

    def measure(self, batches: Iterable[Batch]) -> float:
        """Returns the unclipped gradient's variance over `batches`, summed over the weights."""
        mean = np.zeros(())
        squared_deviations = 0.0
        for count, batch in enumerate(batches, start=1):  # Welford's method
            drawn = self._captioner.draw_and_reward(batch)
            deviation = self._gradient(batch, drawn).numpy() - mean
            mean = mean + deviation / count
            squared_deviations += float(deviation @ deviation) * (count - 1) / count
        return squared_deviations / (count - 1)

    def _flat_gradient(self, batch: Batch, drawn: DrawnCaptions | None) -> tf.Tensor:
        """Returns the gradient of the decoder's weights, without a baseline's, as one vector."""
        gradients, means = self._captioner.gradients(batch, drawn, exact=True)
        of_decoder = gradients[: len(self._captioner.decoder.trainable_weights)]
        flat = tf.concat([tf.reshape(gradient, [-1]) for gradient in of_decoder], axis=0)
        return flat / means["loss"].count
