"""The least time that a step could take: its products with weights, at the rate of a large one."""

import re

import numpy as np
from worker import Work
from workloads import REFERENCES

from tfscst.models.smolvlm.base_model import PretrainedModel

# A word is projected only once for each distinct word of a batch, so that is left out.
_OF_WORDS = re.compile(r"(attention_)?lstm\.from_input\.")
_OF_FEATURES = re.compile(r"image_embedding\.|from_mean\.")
_OF_REGION_FEATURES = re.compile(r"attention\.to_(key|value)\.|from_regions\.")
_OF_ENCODED_REGIONS = re.compile(r"encoder\.|decoder\.\d+\.cross_attention\.to_(key|value)\.")


def operations(work: Work, words: float) -> float:
    """Counts a training step's products, for captions of so many `words` and no padding.

    A weight costs two operations forward, two for its input's gradient and two for its own.
    Features need no gradient. SCST's greedy caption is taken to be as long as a sample.
    """
    workload = np.load(work.workload)
    regions, tokens = int(workload["shape"][1]), min(words + 1, int(workload["max_length"]))

    def for_an_image(kernel: str) -> float:
        if _OF_WORDS.match(kernel):
            return 0
        if _OF_FEATURES.match(kernel):
            return 4
        if _OF_REGION_FEATURES.match(kernel):
            return 4 * regions
        if _OF_ENCODED_REGIONS.match(kernel):
            return 6 * regions
        return tokens * (6 * REFERENCES + 2 * (work.task == "scst"))

    kernels = (name for name in workload if name.endswith("kernel"))
    return work.images * sum(workload[name].size * for_an_image(name) for name in kernels)


def pretrained_operations(model: PretrainedModel, prefix: int, tokens: float) -> float:
    """Counts the products for one photo: its `prefix`, and so many `tokens` of all its captions.

    The weights are frozen, so each costs four operations. The adapters are left out.
    """
    sizes = {name: np.prod(shape) for name, shape in model.shapes.items() if len(shape) == 2}
    layers = sum(size for name, size in sizes.items() if name.startswith("model.text_model.layers"))
    return 4 * (layers * (prefix + tokens) + sizes["lm_head.weight"] * tokens)
