"""A layer's weights by name, as runs store them.

A name is a path of attributes, such as `attention.to_key.kernel`. Renaming a shipped decoder's
attribute therefore changes the run format.
"""

from collections.abc import Mapping

import keras
import numpy as np

from tfscst.models.decoder import Decoder
from tfscst.support.errors import InputError


def named_weights(layer: keras.layers.Layer) -> dict[str, keras.Variable]:
    named = {}
    for name, value in vars(layer).items():
        if isinstance(value, keras.Variable):
            named[name.lstrip("_")] = value
        elif isinstance(value, keras.layers.Layer):
            named |= {f"{name}.{inner}": weight for inner, weight in named_weights(value).items()}
    # A user's decoder may keep layers in lists. Their weights are named by position.
    known = set(map(id, named.values()))
    others = [weight for weight in layer.weights if id(weight) not in known]
    return named | {str(index): weight for index, weight in enumerate(others)}


def values_of(variables: Mapping[str, keras.Variable]) -> dict[str, np.ndarray]:
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def assign(variables: Mapping[str, keras.Variable], values: Mapping[str, np.ndarray]) -> None:
    for name in sorted({*variables, *values}):
        stored, needed = (
            tuple(it[name].shape) if name in it else None for it in (values, variables)
        )
        if stored != needed:
            raise InputError(
                f"The run's weights don't fit its model: {name} is {stored or 'absent'}, not "
                f"{needed or 'absent'}. Undo any edit to its config.yaml or vocabulary.json."
            )
    for name, variable in variables.items():
        variable.assign(values[name])


def with_more_words(
    values: Mapping[str, np.ndarray], variables: Mapping[str, keras.Variable]
) -> dict[str, np.ndarray]:
    """Fits weights to a vocabulary that has grown at its end. A new word starts as the mean word.

    Random weights would make it far likelier than most known words, whose logits are well below 0.
    """
    grown = dict(values)
    for name in grown.keys() & variables.keys():
        has, needs = grown[name].shape, variables[name].shape
        if len(has) == len(needs) and np.less_equal(has, needs).all() and has != needs:
            padding = [(0, new - old) for old, new in zip(has, needs, strict=True)]
            grown[name] = np.pad(grown[name], padding, mode="mean")
    return grown


def copy_decoder(source: Decoder, target: Decoder) -> None:
    """Copies every weight but those that compute the initial state."""
    theirs, ours = _without_initial_state(source), _without_initial_state(target)
    if [it.shape for it in theirs] != [it.shape for it in ours]:
        raise ValueError("A student and its teacher must be decoders of one class and size.")
    for weight, copy in zip(theirs, ours, strict=True):
        copy.assign(weight.numpy())


def _without_initial_state(decoder: Decoder) -> list[keras.Variable]:
    left_out = [] if decoder.initial_state is None else decoder.initial_state.weights
    return [weight for weight in decoder.weights if all(weight is not it for it in left_out)]
