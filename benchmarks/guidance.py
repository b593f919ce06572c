"""Times a guided SCST step against a plain one, for each decoder at its full size.

Weights and batches are made up, at Flickr8k's sizes, so every rollout runs to the length limit.
The steps take turns, and the medians are compared. Run it on an idle machine.
"""

import time
from collections.abc import Callable
from statistics import median

import numpy as np

import tfscst

IMAGES, REFERENCES, WORDS, REGIONS, FEATURE_SIZE = 10, 5, 2544, 49, 2048
WARM_UP, TURNS = 3, 20


def made_up_batch() -> tuple[dict[str, np.ndarray], tfscst.References]:
    chance = np.random.default_rng(0)
    words = [f"w{index}" for index in range(WORDS // 2)]
    captions = [
        [" ".join(chance.choice(words, chance.integers(6, 20))) for _ in range(REFERENCES)]
        for _ in range(IMAGES)
    ]
    references = tfscst.References(captions, tfscst.Vocabulary(words))
    regions = chance.exponential(0.1, (IMAGES, REGIONS, FEATURE_SIZE)).astype(np.float16)
    features = {"mean": regions.mean(axis=1), "regions": regions}
    return features | {"references": references.padded(range(IMAGES))}, references


def step_of(
    decoder: tfscst.Decoder, objective: tfscst.SelfCritical, batch: dict[str, np.ndarray]
) -> Callable[[], float]:
    """Returns the whole step that `fit` runs, with the update."""
    import keras
    import tensorflow as tf

    captioner = tfscst.Captioner(decoder)
    captioner.compile(keras.optimizers.Adam(5e-5, clipvalue=0.1), objective)
    captioner.make_train_function()
    batches = iter(tf.data.Dataset.from_tensors(batch).repeat())
    return lambda: float(captioner.train_function(batches)["loss"])


def median_seconds(steps: list[Callable[[], float]]) -> list[float]:
    seconds: list[list[float]] = [[] for _ in steps]
    for _ in range(WARM_UP + TURNS):
        for step, taken in zip(steps, seconds, strict=True):
            started = time.perf_counter()
            step()
            taken.append(time.perf_counter() - started)
    return [median(taken[WARM_UP:]) for taken in seconds]


def main() -> None:
    batch, references = made_up_batch()
    reward = tfscst.CiderD(references)
    print(f"ms for {IMAGES} images × 5 samples, and the ratio to the plain step")
    print(f"{'Decoder':8}{'Plain':>8}{'Guided':>15}{'Encoding in the step':>23}")
    for kind in (tfscst.FC, tfscst.Att2in, tfscst.Att2all, tfscst.UpDown):
        plain, teacher, *students = (kind(WORDS, FEATURE_SIZE, REGIONS) for _ in range(4))
        guidance = tfscst.Guidance(tfscst.as_teacher(teacher), 0.001)
        guided = tfscst.SelfCritical(reward, guidance=guidance)
        # `fit` encodes each image's references once, and loads no regions for FC.
        needed = {
            name: tensor for name, tensor in batch.items() if kind.attends or name != "regions"
        }
        encoded = needed | {"teacher_state": teacher.initial_hidden(batch)[:, 0].numpy()}
        base, as_in_fit, encoding = median_seconds(
            [
                step_of(plain, tfscst.SelfCritical(reward), needed),
                step_of(tfscst.as_student(students[0], teacher), guided, encoded),
                step_of(tfscst.as_student(students[1], teacher), guided, batch),
            ]
        )
        cells = [f"{1000 * taken:.0f} ({taken / base:.2f}×)" for taken in (as_in_fit, encoding)]
        print(f"{kind.__name__:8}{1000 * base:8.0f}{cells[0]:>15}{cells[1]:>23}", flush=True)


if __name__ == "__main__":
    main()
