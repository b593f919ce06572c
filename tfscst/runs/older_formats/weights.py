"""Gives stored weights, and stored Keras configs, the names that they have today."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def upgraded_arrays(
    arrays: Mapping[str, np.ndarray], renames: Mapping[str, str]
) -> dict[str, np.ndarray]:
    """Renames stored arrays by `former_names`, and leaves today's names as they are.

    The name of an optimizer's array goes on after the weight's, as in `3.momentum`.
    """
    upgraded = {}
    for name, array in arrays.items():
        weight, _, slot = name.rpartition(".")
        if name in renames:
            name = renames[name]
        elif weight in renames:
            name = f"{renames[weight]}.{slot}"
        upgraded[name] = array
    return upgraded


def former_names(decoder: Any, weights: Mapping[str, Any]) -> dict[str, str]:
    """Maps each name that a run may have stored to today's, given a decoder's weights by name."""
    current = {id(weight): name for name, weight in weights.items()}
    renames = {}
    for name, weight in [*_format_1_names(decoder).items(), *weights.items()]:
        if id(weight) in current:
            renames[name] = current[id(weight)]
            # A user's decoder could once train with a layer named `score`, and must now rename it.
            if name.partition(".")[0] == "score_layer":
                renames[name.replace("score_layer", "score", 1)] = current[id(weight)]
    return renames


def _format_1_names(layer: Any) -> dict[str, Any]:
    """Names a Keras layer's weights as run format 1 did, which numbered those inside lists."""
    weight_ids = set(map(id, layer.weights))
    named = {}
    for name, value in vars(layer).items():
        if id(value) in weight_ids:
            named[name.lstrip("_")] = value
        elif hasattr(value, "input_spec"):  # only layers have one
            named |= {f"{name}.{path}": weight for path, weight in _format_1_names(value).items()}
    known = set(map(id, named.values()))
    others = [weight for weight in layer.weights if id(weight) not in known]
    return named | {str(index): weight for index, weight in enumerate(others)}


def upgraded_keras_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a decoder's config without the count of positional arguments that it once held."""
    return {key: value for key, value in config.items() if key != "positional_arguments"}
