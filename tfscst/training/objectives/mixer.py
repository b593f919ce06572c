"""MIXER's curriculum (Ranzato et al. 2016): XE on a reference's start, and sampling after it."""

import tensorflow as tf

from tfscst.models.captions import targets_of
from tfscst.models.decoder import Decoder
from tfscst.models.decoding.processors import FREE
from tfscst.models.tensors import Batch
from tfscst.training.objectives.base import Term
from tfscst.training.objectives.episode import Episode


def reference_prefix(
    decoder: Decoder, batch: Batch, max_length: int, sampled_words: tf.Variable
) -> tf.Tensor:
    """Returns each image's first reference, less its last `sampled_words`, and then `FREE`.

    The result is [images, 1, max_length].
    """
    reference = targets_of(batch, decoder).cut(1, max_length)
    length = tf.reduce_sum(reference.word_mask(decoder.special_tokens.eos), -1, keepdims=True)
    ids = tf.pad(reference.ids, [[0, 0], [0, 0], [0, max_length - reference.ids.shape[2]]])
    return tf.where(tf.range(max_length, dtype=tf.float32) < length - sampled_words, ids, FREE)


def prefix_term(episode: Episode) -> Term:
    """Returns the cross-entropy of the tokens that were given, and not sampled."""
    is_given = episode.samples.mask - episode.samples.sampled_mask
    return Term(-episode.scored.log_probs * is_given)
