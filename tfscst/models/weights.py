"""A layer's weights by name, as runs store them.

A name is a path of attributes, indices and keys, such as `decoder.0.feed_forward.expand.kernel`.
Renaming a shipped decoder's attribute therefore changes the run format.
"""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache

import keras
import numpy as np

from tfscst.models.decoder import Decoder
from tfscst.runs.older_formats.weights import former_names, upgraded_arrays
from tfscst.support.errors import InputError

Variables = Mapping[str, keras.Variable]
BASE_WEIGHT = "from_base_model"
"""The name of each weight that a published model provides. Runs store none."""


def named_weights(layer: keras.layers.Layer) -> dict[str, keras.Variable]:
    """Returns each weight that a run stores by its path, or by the first of several paths."""
    named = {}
    seen = set()
    for name, weight in _paths(layer):
        if id(weight) not in seen:
            seen.add(id(weight))
            named[name] = weight
    unreached = [weight for weight in layer.weights if id(weight) not in seen]
    named |= {f"other.{index}": weight for index, weight in enumerate(unreached)}
    return {name: weight for name, weight in named.items() if weight.name != BASE_WEIGHT}


def _paths(value: object) -> Iterator[tuple[str, keras.Variable]]:
    """Yields the weights inside a layer, a list or a dictionary, each with its path."""
    children: Mapping[object, object] = {}
    if isinstance(value, keras.Sequential | keras.Function):
        children = {"layers": value.layers}
    elif isinstance(value, keras.layers.Layer):
        of_keras = _keras_attributes()
        children = {name: child for name, child in vars(value).items() if name not in of_keras}
    elif isinstance(value, Mapping):
        children = value
    elif isinstance(value, list | tuple):
        children = dict(enumerate(value))
    for key, child in children.items():
        if isinstance(child, keras.Variable):
            yield str(key).lstrip("_"), child
        else:
            yield from ((f"{key}.{path}", weight) for path, weight in _paths(child))


@cache
def _keras_attributes() -> set[str]:
    """Returns the attributes in which Keras and TensorFlow track a layer's contents."""
    probe = keras.Model(name="probe")
    probe.child = keras.layers.Identity(name="child")  # some appear only with the first child
    return vars(probe).keys() - {"child"}


def with_current_names(values: Mapping[str, np.ndarray], decoder: Decoder) -> dict[str, np.ndarray]:
    """Gives the arrays that a run of any format has stored the names that the decoder has now."""
    return upgraded_arrays(values, former_names(decoder, named_weights(decoder)))


def load_weights(decoder: Decoder, values: Mapping[str, np.ndarray]) -> None:
    """Gives a decoder the weights that a run of any format has stored."""
    assign(named_weights(decoder), with_current_names(values, decoder))


def values_of(variables: Variables) -> dict[str, np.ndarray]:
    """Returns a copy of each variable's value."""
    return {name: np.asarray(variable.numpy()) for name, variable in variables.items()}


def weights_digest(decoder: Decoder) -> str:
    """Returns a hash of the weights that a run would store."""
    digest = hashlib.sha256()
    for weight in named_weights(decoder).values():
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def assign(variables: Variables, values: Mapping[str, np.ndarray]) -> None:
    """Sets every variable, or none of them if any name or shape differs."""
    for name in sorted({*variables, *values}):
        stored = tuple(values[name].shape) if name in values else None
        needed = tuple(variables[name].shape) if name in variables else None
        if stored != needed:
            raise InputError(
                f"The run's weights don't fit its model: {name} is {stored or 'absent'}, not "
                f"{needed or 'absent'}. Undo any edit to its config.yaml or vocabulary.json."
            )
    for name, variable in variables.items():
        variable.assign(values[name])


def with_more_words(
    values: Mapping[str, np.ndarray], variables: Variables
) -> dict[str, np.ndarray]:
    """Fits weights to a vocabulary that has grown at its end. A new word starts as the mean word.

    Random weights would make it far likelier than most known words, whose logits are well below 0.
    """
    grown = dict(values)
    for name in grown.keys() & variables.keys():
        has = grown[name].shape
        needs = variables[name].shape
        if len(has) == len(needs) and np.less_equal(has, needs).all() and has != needs:
            padding = [(0, new - old) for old, new in zip(has, needs, strict=True)]
            grown[name] = np.pad(grown[name], padding, mode="mean")
    return grown


def copy_decoder(source: Decoder, target: Decoder) -> None:
    """Copies every weight but those that compute the initial state."""
    originals = _without_initial_state(source)
    copies = _without_initial_state(target)
    if [weight.shape for weight in originals] != [weight.shape for weight in copies]:
        raise ValueError("Weights can only be copied between decoders of one class and size.")
    for weight, copy in zip(originals, copies, strict=True):
        copy.assign(weight.numpy())


def _without_initial_state(decoder: Decoder) -> list[keras.Variable]:
    left_out = [] if decoder.initial_state is None else decoder.initial_state.weights
    return [weight for weight in decoder.weights if all(weight is not other for other in left_out)]
