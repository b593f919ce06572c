"""Images with far more, or far longer, references than the others."""

import numpy as np
import pytest
import tensorflow as tf
from pycocoevalcap.bleu.bleu import Bleu as TheirBleu
from pycocoevalcap.cider.cider import Cider as TheirCider
from pycocoevalcap.rouge.rouge import Rouge as TheirRouge

from tfscst import Bleu, CiderD, References, RougeL, Vocabulary
from tfscst.text.references import Targets
from tfscst.training.corpus import Split
from tfscst.training.rewards.word_ids import OutsizedReferences

VOCABULARY = Vocabulary(list("abcdef"))
LONG, MANY = 2, 5


def sentence(rng, length):
    return " ".join(rng.choice(list("abcdef"), length))


@pytest.fixture(scope="module")
def captions():
    rng = np.random.default_rng(0)
    captions = [[sentence(rng, 7), sentence(rng, 5)] for _ in range(9)]
    captions[LONG].append(sentence(rng, 300))
    captions[MANY] = [sentence(rng, 6) for _ in range(50)]
    return captions


def test_they_do_not_set_the_shape_of_a_batch(captions):
    references = References(captions, VOCABULARY)
    assert [(group.images.tolist(), group.shape) for group in references.groups] == [
        ([0, 1, 3, 4, 6, 7, 8], (2, 8)),
        ([LONG], (3, 301)),
        ([MANY], (50, 7)),
    ]
    split = Split([], None, Targets(captions, VOCABULARY), references)
    batch = split.annotations([LONG, MANY], targets_wanted=5)
    assert batch["references"].shape == (2, 2, 8)
    assert batch["target_mask"].any(axis=-1).sum(axis=-1).tolist() == [3, 5]


def test_ordinary_differences_make_one_group():
    captions = [["a " * length] * count for length, count in [(3, 1), (9, 1), (60, 7), (9, 1)]]
    (group,) = References(captions, VOCABULARY).groups
    assert group.shape == (7, 61)


def test_their_rewards_are_pycocoevalcaps_on_the_whole_references(captions):
    references, rng = References(captions, VOCABULARY), np.random.default_rng(1)
    written = [sentence(rng, 7) for _ in captions]
    texts = dict(enumerate(captions)), {image: [text] for image, text in enumerate(written)}
    expected = [
        TheirCider().compute_score(*texts)[1],
        TheirBleu(4).compute_score(*texts, verbose=0)[1][3],
        TheirRouge().compute_score(*texts)[1],
    ]
    # As in validation, these images' ids come after another split's.
    outsized = OutsizedReferences([References([["a"]] * 3, VOCABULARY), references])
    rewards = [CiderD(references, eos=False), Bleu(eos=False), RougeL(eos=False)]
    images = [MANY, 0, LONG, 8, MANY]
    batch = {
        "references": references.with_mask(images, shape=references.groups[0].shape)[0],
        "example_id": 3 + np.array(images, np.int32),
    }
    ids = np.array([[VOCABULARY.encode(written[image])] for image in images], np.int32)

    @tf.function(jit_compile=True, autograph=False)
    def all_rewards(ids, batch):
        return [outsized.completing(reward)(ids, batch)[:, 0] for reward in rewards]

    np.testing.assert_allclose(all_rewards(ids, batch), np.array(expected)[:, images], atol=1e-5)
