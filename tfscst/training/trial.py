"""Chooses among the configs of `auto`, by what each kind of model can do before it is trained.

A pretrained captioner writes its own captions. A decoder from scratch would learn only from the
training photos' features and captions, so it is stood in for by copying a caption from the most
similar of them (Devlin et al. 2015). This assumes that training raises both scores alike.
"""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.config.settings import Config
from tfscst.data.examples import Dataset, Example
from tfscst.data.pixels.pixel_range import with_pixel_range
from tfscst.features.extraction import CachedSplit, cached_splits
from tfscst.inference.trained import TrainedModel
from tfscst.models.model import open_encoder
from tfscst.models.registry import open_family
from tfscst.runs.model_refs import ModelRef
from tfscst.support.allocator import release_freed_memory
from tfscst.support.cache_folder import cache_folder
from tfscst.support.errors import InputError, TrainingError
from tfscst.support.hub import without_revision
from tfscst.support.terminal import log, muted, progress, readable_score
from tfscst.text.metrics.scorer import Scorer, interval_of_mean
from tfscst.training.strategy import choose_strategy

_PHOTOS_A_ROUND = 16
_LEAST_PHOTOS = 32
_MOST_PHOTOS = 192
_NEIGHBOURS = 8
_CAPTIONS_A_NEIGHBOUR = 5
_MEMORY_MARGIN = 1.7  # measured peaks over their estimates. A default must not run out hours later
_MOST_CAPTIONS_ON_A_CPU = 10_000  # an epoch of the larger captioner then takes over two hours


def choose_config(configs: Sequence[Config], dataset: Dataset) -> Config:
    """Returns the config that should caption the dataset best, and says why in two lines."""
    with muted():
        choose_strategy(configs[0])  # which must set the devices up before anything uses them
    usable, obstacles = _first_usable_by_family(_by_preference(configs, dataset), dataset)
    if len(usable) == 1:
        (chosen,) = usable.values()
        log.info(" ".join(["Tried nothing, since only one kind of model can be used.", *obstacles]))
    else:
        copied, written = _trial_ciders(usable["scratch"], usable["smolvlm"], dataset)
        # In a tie nothing has worked, and the pretrained captioner at least knows a language.
        chosen = usable["scratch" if copied.mean() > written.mean() else "smolvlm"]
        tried = (
            f"Tried on {len(copied)} photos: the untrained captioner scores a CIDEr of "
            f"{readable_score('CIDEr', written.mean())}, and captions copied from similar training "
            f"photos score {readable_score('CIDEr', copied.mean())}."
        )
        log.info(" ".join([tried, *obstacles]))
    log.info(f"Chose {_described(chosen)}.")
    gc.collect()  # traced functions refer to themselves
    release_freed_memory()
    return chosen


def _described(config: Config) -> str:
    preset = without_revision(config.photo_model or "ready-made features")
    if config.decoder.preset_section == "decoder":
        return f"to adapt the pretrained captioner {preset}"
    return f"to train a new {config.decoder.kind} decoder on {preset}"


def _by_preference(configs: Sequence[Config], dataset: Dataset) -> Sequence[Config]:
    """Puts the smaller captioner before the larger, if a CPU has many captions to learn."""
    captions = sum(len(example.captions) for example in dataset.split("train"))
    if captions <= _MOST_CAPTIONS_ON_A_CPU or tf.config.list_logical_devices("GPU"):
        return configs
    captioners = [config for config in configs if config.decoder.family == "smolvlm"]
    return [config for config in configs if config not in captioners] + captioners[::-1]


def _first_usable_by_family(
    configs: Sequence[Config], dataset: Dataset
) -> tuple[dict[str, Config], list[str]]:
    """Returns each family's first config that this machine can train, and why others were not."""
    usable: dict[str, Config] = {}
    errors = []
    for config in configs:
        if config.decoder.family in usable:
            continue
        try:
            family = open_family(open_family(config).fit_config(dataset))
            open_encoder(family)
            family.check_memory(dataset, family.config.order, workers=1, margin=_MEMORY_MARGIN)
        except (InputError, TrainingError) as error:
            errors.append(error)
        else:
            usable[config.decoder.family] = config
    if not usable:
        raise errors[0]
    return usable, list(dict.fromkeys(map(str, errors)))


def _trial_ciders(
    scratch: Config, pretrained: Config, dataset: Dataset
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the CIDEr [photos] of the copied captions, and of the untrained captioner's.

    That captioner is slow, so it gets more photos only while the difference may be luck.
    """
    with muted():  # the run tells of its range
        scratch = with_pixel_range(scratch, dataset.examples)
    pretrained = open_family(pretrained).fit_config(dataset)
    pretrained = pretrained.updated("encoder", pixel_range=scratch.encoder.pixel_range)
    examples, copies = _copied_captions(scratch, dataset)
    with muted():
        scorer = Scorer([example.captions for example in examples])
        copied = np.array(scorer.cider_by_image(copies))
    captions: list[str] = []
    with progress("Trying the untrained captioner", len(examples)) as bar:
        for of_round in _untrained_captions(pretrained, examples):
            bar.advance(len(of_round))
            captions += of_round
            count = len(captions)
            written = np.array(scorer.cider_by_image(captions + copies[count:]))[:count]
            low, high = interval_of_mean(written - copied[:count])
            if low > 0 or high < 0:
                break
    return copied[:count], written


def _copied_captions(config: Config, dataset: Dataset) -> tuple[list[Example], list[str]]:
    """Returns the trial's photos in a random order, and a training caption for each.

    They are validation photos, and training photos too if those are too few.
    """
    splits = {name: dataset.split(name) for name in ("train", "val")}
    encoder = open_encoder(open_family(config))
    cached = cached_splits(splits, encoder, cache_folder(config.cache_dir))
    training, validation = cached["train"], cached["val"]
    rng = np.random.default_rng(config.seed)
    held_out = rng.permutation(len(validation.examples))[:_MOST_PHOTOS]
    added = rng.permutation(len(training.examples))[: max(0, _LEAST_PHOTOS - len(held_out))]
    examples = [validation.examples[index] for index in held_out]
    examples += [training.examples[index] for index in added]

    known = _means(training, range(len(training.examples)))
    centre = known.mean(axis=0)
    known -= centre
    asked = np.concatenate([_means(validation, held_out.tolist()) - centre, known[added]])
    similarity = asked @ known.T / np.maximum(np.linalg.norm(known, axis=1), 1e-9)
    similarity[len(held_out) + np.arange(len(added)), added] = -np.inf  # a photo's own
    count = max(1, min(_NEIGHBOURS, len(known) - 1))
    pools = []
    for nearest in np.argsort(-similarity, axis=1, kind="stable")[:, :count]:
        by_photo = (training.examples[index].captions[:_CAPTIONS_A_NEIGHBOUR] for index in nearest)
        pools.append(list(chain.from_iterable(by_photo)))
    return examples, consensus(pools)


def _means(split: CachedSplit, photos: Sequence[int]) -> np.ndarray:
    """Returns the photos' mean features, [photos, size]."""
    return split.features.read(photos, with_regions=False)["mean"].astype(np.float32)


def consensus(pools: Sequence[Sequence[str]]) -> list[str]:
    """Returns, of each pool of captions, the first with the highest CIDEr against that pool."""
    scorer = Scorer(pools)
    by_place = [
        scorer.cider_by_image([pool[place % len(pool)] for pool in pools])
        for place in range(max(map(len, pools)))
    ]
    return [pool[best] for pool, best in zip(pools, np.argmax(by_place, axis=0), strict=True)]


def _untrained_captions(config: Config, examples: Sequence[Example]) -> Iterator[list[str]]:
    """Yields the pretrained captioner's greedy captions, a round at a time."""
    with muted():
        model = TrainedModel([replace(ModelRef.untrained(str(config.photo_model)), config=config)])
    settings = DecodingSettings(config.decoder.max_length)
    for start in range(0, len(examples), _PHOTOS_A_ROUND):
        wanted = examples[start : start + _PHOTOS_A_ROUND]
        with muted():
            readable, features = model.features_of(wanted, "val")
            written = model.caption_features(features, settings)
        texts = {each.photo: found.text for each, found in zip(readable, written, strict=True)}
        yield [texts.get(example.photo, "") for example in wanted]
