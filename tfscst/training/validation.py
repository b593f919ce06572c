"""What is measured after each epoch: greedy scores, and a few captions to read."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfscst.config.settings import Config
from tfscst.data.references import References
from tfscst.decoding.loop import decode
from tfscst.decoding.sampling import GREEDY, Rollout
from tfscst.evaluation.metrics import Scorer
from tfscst.inference.writer import CaptionWriter
from tfscst.models.decoder import Decoder
from tfscst.runs.state import Scores
from tfscst.training.corpus import Corpus
from tfscst.training.noise import Noise, Purpose
from tfscst.training.objectives import Batch, Reward

_PREVIEWED_IMAGES = 12


class Validator:
    def __init__(self, decoder: Decoder, corpus: Corpus, reward: Reward, config: Config) -> None:
        self._decoder, self._corpus, self._reward, self._config = decoder, corpus, reward, config
        self._scorer = Scorer([example.captions for example in corpus.validation])
        self._writer = CaptionWriter(decoder, corpus.vocabulary, config.decoder.max_length)
        self._roll_out = tf.function(self._greedy_and_sample, autograph=False)
        count = len(corpus.validation)
        cycle = np.random.RandomState(0).permutation(count)
        self._other_image = np.roll(cycle, 1)[np.argsort(cycle)]
        self._previewed = sorted(cycle[:_PREVIEWED_IMAGES].tolist())

    def scores(self) -> Scores:
        """`CIDEr_shuffled` is a control: the score when each image is swapped for another."""
        written = self._writer.write_all(self._corpus.validation_features, "Validating")
        captions = [caption.text for caption in written]
        shuffled = self._scorer.cider([captions[image] for image in self._other_image])
        return self._scorer.scores(captions) | {"CIDEr_shuffled": shuffled}

    def previews(self, step: int) -> list[dict[str, Any]]:
        """Returns the same few images each time, with a greedy and a sampled caption."""
        corpus = self._corpus
        examples = [corpus.validation[image] for image in self._previewed]
        references = References(
            (example.captions for example in examples), corpus.vocabulary, like=corpus.references
        )
        batch = corpus.validation_features.read(self._previewed, self._decoder.attends)
        batch["references"] = references.padded(range(len(examples)))
        ids, rewards = map(np.asarray, self._roll_out(batch, tf.constant(step)))
        return [
            {
                "image_id": example.id,
                "photo": str(example.photo),
                "references": example.captions,
                **{
                    kind: {
                        "caption": corpus.vocabulary.decode(ids[image, row]),
                        "reward": float(rewards[image, row]),
                    }
                    for row, kind in enumerate(("greedy", "sample"))
                },
            }
            for image, example in enumerate(examples)
        ]

    def _greedy_and_sample(self, batch: Batch, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns ids [images, 2, positions] and rewards [images, 2]."""
        length = self._config.decoder.max_length
        noise = Noise(self._config.seed, step, tf.constant(self._previewed))
        draws = noise.uniform(Purpose.WORD, length, 2, 2)
        rollout = Rollout(2, length, draws=tf.where([[True], [False]], GREEDY, draws))
        words, _ = decode(self._decoder, *self._decoder.begin(batch), rollout)
        ids = tf.transpose(words.ids, [1, 2, 0])
        return ids, self._reward(ids, batch)
