"""Loads an export as TF Serving does: into a session, with no Python objects."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf


class LoadedExport:
    """Runs the signatures of the SavedModel in `folder`. Call `close` to free its session.

    Attributes:
        meta_graph: the `MetaGraphDef`, which holds the graph and the signatures' definitions.
    """

    def __init__(self, folder: Path) -> None:
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            self.meta_graph = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder))

    def call(self, name: str, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Runs the signature called `name`, and returns all of its outputs by their names."""
        signature = self.meta_graph.signature_def[name]
        fetches = {key: output.name for key, output in signature.outputs.items()}
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        return dict(self._session.run(fetches, feeds))

    def close(self) -> None:
        self._session.close()
