"""tfscst's side: the objects that `fit` and `evaluate` build. `--plain` turns XLA off."""

import sys
from itertools import chain

import numpy as np
from worker import Arrays, Side, Work, batches_of, serve

from tfscst.backend import load_tensorflow

load_tensorflow()

import tensorflow as tf

from tfscst import CiderD, References, Vocabulary, beam_search
from tfscst.config.loading import load_config
from tfscst.decoding.loop import repeat_rows
from tfscst.distributed.strategy import choose_strategy
from tfscst.inference.caption_writer import CaptionWriter
from tfscst.models.decoder import Decoder
from tfscst.models.registry import build_decoder
from tfscst.models.weights import assign, named_weights
from tfscst.text.vocabulary import BOS, EOS, UNKNOWN
from tfscst.training.stages import build_captioner

IS_PLAIN = "--plain" in sys.argv


def make_side(work: Work, workload: Arrays) -> Side:
    length, vocabulary = int(workload["max_length"]), Vocabulary(workload["words"].tolist())
    config = load_config(work.model, {"data.path": "unused", "decoder.max_length": length})
    strategy, _ = choose_strategy(config)
    with strategy.scope():
        decoder = build_decoder(
            config.decoder, len(vocabulary), *workload["shape"].tolist(), "plain"
        )
        weights = named_weights(decoder)
        assign(weights, {name: workload[name] for name in weights})
    features = ["mean", *["regions"] * decoder.attends]
    if work.task == "beam":
        return searching(decoder, vocabulary, length, batches_of(workload, features, work.images))

    batches = batches_of(workload, [*features, "references"], work.images)
    with strategy.scope():
        cider = CiderD(References(workload["corpus"].tolist(), vocabulary))
    if work.task == "cider":
        return rewarding(cider, batches_of(workload, ["references", "captions"], work.images))

    with strategy.scope():
        captioner = build_captioner(config, config.stages[work.task], decoder, None, cider)
        if IS_PLAIN:
            captioner.compile(captioner.optimizer, captioner.objective, jit_compile=False)
    captioner.optimizer.learning_rate.assign(0)  # so that both sides keep the same weights
    if work.feedback:
        captioner.objective.feedback.assign(work.feedback)
    captioner.make_train_function()
    # The batches are in memory on both sides. `whole_jobs.py` times the input too.
    dataset = tf.data.Dataset.from_generator(
        lambda: iter(batches), output_signature=tf.nest.map_structure(_spec, batches[0])
    )
    stream = iter(strategy.experimental_distribute_dataset(dataset.cache().repeat()))
    return Side(
        lambda _: float(captioner.train_function(stream)["length"]),
        lambda: logits(decoder, batches[0], length),
    )


def searching(decoder: Decoder, vocabulary: Vocabulary, length: int, batches: list[Arrays]) -> Side:
    writer = CaptionWriter([decoder], vocabulary, length, beam=3)
    plain = tf.function(lambda batch: beam_search(decoder, batch, 3, length), autograph=False)

    def run(_: int) -> float:
        if IS_PLAIN:
            return np.mean([np.sum(plain(batch).ids > EOS, axis=-1) for batch in batches])
        captions = chain.from_iterable(writer.write([batch]) for batch in batches)
        return np.mean([len(best.text.split()) for (best,) in captions])

    return Side(run)


def rewarding(cider: CiderD, batches: list[Arrays]) -> Side:
    reward = tf.function(
        lambda batch: cider(batch["captions"], batch), jit_compile=not IS_PLAIN, autograph=False
    )

    def run(index: int) -> float:
        batch = batches[index % len(batches)]
        reward(batch).numpy()
        return np.sum(batch["captions"] > EOS, axis=-1).mean()

    return Side(run)


def logits(decoder: Decoder, batch: Arrays, length: int) -> np.ndarray:
    """Returns [captions, positions, ids from EOS up], having read each reference's start."""
    words = batch["references"][:, :, :length].transpose(2, 0, 1)
    words = np.where(words < decoder.words, words, UNKNOWN)
    image, state = decoder.begin(batch)
    state, found = repeat_rows(state, words.shape[2]), []
    for previous in [np.full_like(words[0], BOS), *words[: np.sum(words > EOS, axis=0).min()]]:
        step = decoder.step(image, state, decoder.embed(tf.constant(previous)))
        state = step.state
        found.append(decoder.logits(step.output, 1.0)[..., EOS:])
    return np.concatenate(np.stack(found, axis=2))


def _spec(array: np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec(array.shape, array.dtype)


if __name__ == "__main__":
    serve(make_side)
