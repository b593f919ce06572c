"""Measures whether an HSG student's state losses tell its good samples from its bad ones.

It samples captions of the validation photos. Each quantity is centred over one photo's samples, as
`leave_one_out` and `centre_penalty` do, before it is correlated with another.
"""

import argparse

import numpy as np

from tfscst.support.backend import load_tensorflow

load_tensorflow()
from tfscst.data.run_datasets import evaluation_data
from tfscst.inference.trained import TrainedModel
from tfscst.models.captions import Captions
from tfscst.models.decoder import encode
from tfscst.models.decoding.rollout import Rollout, generate, random_sampler
from tfscst.models.randomness import StatelessRng
from tfscst.models.stepper import unroll
from tfscst.models.tensors import batch_major
from tfscst.models.weights import load_weights
from tfscst.runs.arrays import read_arrays
from tfscst.runs.model_refs import open_ensemble
from tfscst.text.metrics.scorer import Scorer
from tfscst.text.references import References, Targets
from tfscst.training.corpus import Split
from tfscst.training.objectives.hsg import state_losses

_SAMPLES = 5


def measure(run: str, temperature: float) -> dict[str, np.ndarray]:
    """Returns each sample's CIDEr, length and state losses, as [photos, samples]."""
    (member,) = members = open_ensemble([run], None)
    assert member.run, "A packed model has no teacher."
    model = TrainedModel(members)
    settings = member.config.decoder
    (student,) = model.decoders
    tokenizer = model.tokenizer
    teacher = model.models[0].new_decoder("teacher")
    load_weights(teacher, read_arrays(member.run.teacher_file(member.stage)))

    examples = evaluation_data(member).split("val")
    examples, (features,) = model.features_of(examples, "val")
    captions = [example.captions for example in examples]
    targets, references = Targets(captions, tokenizer), References(captions, tokenizer)
    photos = list(range(len(examples)))
    batch = features.read(photos, with_regions=True)
    batch |= Split(examples, features, targets, references).annotations(photos)

    image, rng = encode(student, batch), StatelessRng(0, 0, np.array(photos, np.int32))
    sampler = random_sampler(rng, _SAMPLES, settings.max_length)
    drawn = generate(student, image, Rollout(_SAMPLES, settings.max_length, sampler, temperature))
    samples = Captions(drawn.ids, drawn.mask)
    hidden = batch_major(unroll(student.make_stepper(image), samples).hidden)
    losses = state_losses(student, teacher, batch, samples, hidden).after_each_token().numpy()
    lengths = np.maximum(samples.mask.numpy().sum(-1) - 1, 1)
    scorer, ids = Scorer(captions), samples.ids.numpy()
    ciders = [scorer.cider_by_image(list(map(tokenizer.decode, row))) for row in ids.swapaxes(0, 1)]
    return {
        "CIDEr": np.transpose(ciders),
        "length": lengths,
        "summed state loss": losses.sum(-1),
        "state loss a word": losses.sum(-1) / lengths,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="RUN or RUN:STAGE, of a student")
    parser.add_argument("--temperature", type=float, default=0.6)
    options = parser.parse_args()
    centred = {
        name: (values - values.mean(axis=1, keepdims=True)).ravel()
        for name, values in measure(options.run, options.temperature).items()
    }
    for loss in ("summed state loss", "state loss a word"):
        for other in ("CIDEr", "length"):
            correlation = np.corrcoef(centred[loss], centred[other])[0, 1]
            print(f"{loss} and {other}: r = {correlation:+.2f}")


if __name__ == "__main__":
    main()
