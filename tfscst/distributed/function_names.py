import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf
from tensorflow.python.eager.context import context
from tensorflow.python.eager.polymorphic_function import concrete_function
from tensorflow.python.ops import control_flow_util_v2


def name_functions_reproducibly() -> None:
    """From now on, names each traced function alike in every process that traces it.

    TensorFlow numbers them with a counter of all its tensors. The names are part of a compiled
    program's key, so a kept program would only be found after exactly the same work. Here a
    function is numbered among those of its name within the same outermost function, which keeps
    names unique in the process.
    """
    counters: defaultdict[str, Iterator[int]] = defaultdict(count)
    outermost_names: WeakKeyDictionary[tf.Graph, str] = WeakKeyDictionary()

    def numbered(name: str) -> str:
        return f"{name}_{next(counters[name])}"

    def unique(name: str) -> str:
        graph, outermost = tf.compat.v1.get_default_graph(), None
        while graph.building_function:
            outermost, graph = graph, graph.outer_graph
        if outermost is not None:
            if outermost not in outermost_names:
                outermost_names[outermost] = numbered(re.sub(r"\W", "", outermost.name))
            name = f"{name}_in_{outermost_names[outermost]}"
        return numbered(name)

    concrete_function._inference_name = lambda name: unique(f"__inference_{name}")
    control_flow_util_v2.unique_fn_name = lambda scope, name: unique(
        f"{scope}{name}".replace("/", "_")
    )


def switch_case(index: tf.Tensor, branches: Sequence[Callable[[], Any]]) -> Any:
    """Is `tf.switch_case`, for branches that take no shape from a tensor made outside them.

    XLA's compiler would ask whether each input of the branches is a constant. It finds out by
    interpreting all the ops that lead to that input, matrix products too, which can take minutes.
    """
    results = tf.switch_case(index, branches)
    if tf.inside_function():
        operations = reversed(tf.compat.v1.get_default_graph().get_operations())
        switch = next(op for op in operations if op.type in ("Case", "StatelessCase"))
        switch._set_attr("_xla_propagate_compile_time_consts", tf.compat.v1.AttrValue(b=False))
    return results


def register_functions(definitions: Iterable[Any]) -> None:
    """Makes an imported graph's functions known to TensorFlow, which importing does not do."""
    for definition in definitions:
        if not context().has_function(definition.signature.name):
            context().add_function_def(definition)
