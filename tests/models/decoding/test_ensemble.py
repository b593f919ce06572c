import numpy as np
import tensorflow as tf
from tiny_models import UsersGRU, as_tensors, ban, every_caption, features, plain_logits, tiny

from tfscst import FC, Att2all, Transformer, UpDown, beam_search
from tfscst.config.decoding import DecodingSettings
from tfscst.models.decoding.searcher import Searcher
from tfscst.text.vocabulary import EOS, PAD


def test_an_ensemble_of_a_model_with_itself_is_that_model():
    decoder, batch = tiny(Att2all), as_tensors(features(6))
    alone = beam_search(decoder, batch, 3, 6, top=3)
    twice = Searcher([decoder, decoder], DecodingSettings(6, beam=3, top=3)).best([batch, batch])
    np.testing.assert_array_equal(twice.ids, alone.ids)
    np.testing.assert_allclose(twice.log_probability, alone.scores, atol=1e-5)


def test_an_ensemble_of_different_decoders_averages_their_word_probabilities():
    members = [
        tiny(kind, words=7, seed=seed)
        for seed, kind in enumerate((FC, UpDown, UsersGRU, Transformer))
    ]
    batches, words = [features(1, seed) for seed in range(4)], every_caption().transpose(0, 2, 1)
    each = [
        tf.nn.softmax(ban(plain_logits(*pair, words)))
        for pair in zip(members, batches, strict=True)
    ]
    p = np.take_along_axis(np.mean(each, axis=0), words[..., None], axis=-1)[..., 0]
    log_p = np.log(np.where(words != PAD, p, 1)).sum(axis=0)[0]
    finished = sorted(np.flatnonzero((words == EOS).any(axis=0)), key=lambda row: -log_p[row])[:5]
    found = Searcher(members, DecodingSettings(3, 40, 5, margin=99)).best(
        list(map(as_tensors, batches))
    )
    np.testing.assert_array_equal(found.ids[0], words[:, 0, finished].T)
    np.testing.assert_allclose(found.log_probability[0], log_p[finished], atol=1e-5)
