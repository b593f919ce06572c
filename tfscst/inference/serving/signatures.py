"""What an export computes. Nothing here is compiled by XLA, which TF Serving refuses."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfscst.config.decoding import DecodingSettings
from tfscst.features.encoder import Encoder
from tfscst.features.source import Source
from tfscst.inference.serving.request_photos import encode_bytes, encode_values, value_range
from tfscst.inference.trained import TrainedModel
from tfscst.models.captions import Captions
from tfscst.models.decoding.constraints import constraints_for
from tfscst.models.decoding.searcher import Searcher
from tfscst.models.tensors import Batch

Tensors = dict[str, tf.Tensor]
_Features = tuple[dict[str, Batch], tf.Tensor]
"""Each source's features, by the suffix of its inputs' names, and which images have sound ones."""


class Signatures:
    """Builds an export's functions.

    Args:
        settings: how `serving_default` and `from_features` search.
        top: how many captions `n_best` lists. Its beam is at least that wide.

    Attributes:
        pixel_range: the values of black and white in `from_pixels`. It is None, and there is no
            such signature, if the model reads no photos or its members' ranges differ.
    """

    def __init__(self, model: TrainedModel, settings: DecodingSettings, top: int) -> None:
        self._model = model
        self.settings = settings
        constraints = constraints_for(settings, model.tokenizer)
        self._one_caption = Searcher(model.decoders, settings, constraints)
        self._top_captions = Searcher(model.decoders, settings.listing(top), constraints)
        sources = list(dict.fromkeys(model.sources))
        # Asking for a network reads its weights, which must happen before tracing.
        self.reads_photos = all(isinstance(each, Encoder) and each.network for each in sources)
        ranges = {value_range(each) if isinstance(each, Encoder) else None for each in sources}
        self.pixel_range = ranges.pop() if len(ranges) == 1 else None
        # An ensemble with several sources has inputs for each, such as `mean_0` and `mean_1`.
        self._suffixes = {
            source: f"_{index}" if len(sources) > 1 else "" for index, source in enumerate(sources)
        }

    def functions(self) -> dict[str, Any]:
        """Returns a concrete function for each signature's name."""
        # As functions of their own, the parts that signatures share are traced and stored once.
        encoded = tf.function(self._features_of_photos, autograph=False)
        best = tf.function(self._best, autograph=False)
        feature_specs = self._feature_specs()
        from_features = _traced(feature_specs, self._features_as_given, best)
        if not self.reads_photos:
            return {
                "serving_default": from_features,
                "n_best": _traced(feature_specs, self._features_as_given, self._n_best),
                "from_features": from_features,
            }
        file_specs = {"image_bytes": tf.TensorSpec([None], tf.string)}
        functions = {
            "serving_default": _traced(file_specs, encoded, best),
            "n_best": _traced(file_specs, encoded, self._n_best),
            "from_features": from_features,
        }
        if self.pixel_range:
            # A server pads the photos that it batches, so each comes with its own size.
            pixel_specs = {
                "pixels": tf.TensorSpec([None, None, None, 3]),
                "size": tf.TensorSpec([None, 2], tf.int32),
            }
            functions["from_pixels"] = _traced(pixel_specs, encoded, best)
        return functions

    def feature_inputs(self, by_source: dict[Source, dict[str, np.ndarray]]) -> dict[str, Any]:
        """Names and casts batches of features as `from_features` takes them."""
        named: dict[str, np.ndarray] = {}
        for source, batch in by_source.items():
            named |= {name + self._suffixes[source]: values for name, values in batch.items()}
        specs = self._feature_specs().items()
        return {name: named[name].astype(spec.dtype.as_numpy_dtype) for name, spec in specs}

    def _feature_specs(self) -> dict[str, tf.TensorSpec]:
        specs: dict[str, tf.TensorSpec] = {}
        for source, decoder in zip(self._model.sources, self._model.decoders, strict=True):
            own = {"mean": tf.TensorSpec([None, source.size])}
            if decoder.attends:
                own["regions"] = tf.TensorSpec([None, source.num_regions, source.size])
                if not source.num_regions:
                    own["region_count"] = tf.TensorSpec([None], tf.int32)
            specs |= {name + self._suffixes[source]: spec for name, spec in own.items()}
        return specs

    def _features_of_photos(self, inputs: Tensors) -> _Features:
        """Encodes a request's `image_bytes`, or its `pixels`, with each source."""
        features: dict[str, Batch] = {}
        ok = True
        for source, suffix in self._suffixes.items():
            assert isinstance(source, Encoder)
            if "pixels" in inputs:
                features[suffix], was_read = encode_values(source, inputs["pixels"], inputs["size"])
            else:
                features[suffix], was_read = encode_bytes(source, inputs["image_bytes"])
            ok &= was_read
        return features, ok

    def _features_as_given(self, inputs: Tensors) -> _Features:
        """Checks a request's features, and puts zeros in place of padding and non-finite values."""
        features: dict[str, Batch] = {}
        ok = True
        for suffix in self._suffixes.values():
            names = [name for name in ("mean", "regions") if name + suffix in inputs]
            batch = {name: inputs[name + suffix] for name in names}
            count = inputs.get(f"region_count{suffix}")
            if count is not None:
                most = tf.shape(batch["regions"])[1]
                ok &= (count > 0) & (count <= most)
                # A server pads with a request's first value, which may be another image's NaN.
                is_region = tf.range(most) < count[:, None]
                batch["regions"] = tf.where(is_region[..., None], batch["regions"], 0.0)
                batch["region_count"] = count
            for name in names:
                rounded = tf.cast(tf.cast(batch[name], tf.float16), tf.float32)  # as in training
                is_finite = tf.math.is_finite(rounded)
                ok &= tf.reduce_all(is_finite, axis=range(1, rounded.shape.rank))
                batch[name] = tf.where(is_finite, rounded, 0.0)
            features[suffix] = batch
        return features, ok

    def _for_members(self, features: dict[str, Batch]) -> list[Batch]:
        """Returns the features that each decoder reads. Several may share one source."""
        return [features[self._suffixes[source]] for source in self._model.sources]

    def _best(self, features: dict[str, Batch], ok: tf.Tensor) -> Tensors:
        """Returns the outputs for each image's best caption, each of shape [batch]."""
        batches = self._for_members(features)
        outputs = self._outputs(batches, self._one_caption.best(batches), ok)
        return {name: values[:, 0] for name, values in outputs.items()}

    def _n_best(self, features: dict[str, Batch], ok: tf.Tensor) -> Tensors:
        """Returns the outputs for each image's best captions, each of shape [batch, top, ...]."""
        batches = self._for_members(features)
        captions = self._top_captions.best(batches)
        outputs = self._outputs(batches, captions, ok)
        attention = self._top_captions.attention(batches, captions)
        if attention is not None:
            is_token = outputs["ok"][..., None] & (captions.mask > 0)
            outputs["attention"] = tf.where(is_token[..., None], attention, 0.0)
        return outputs

    def _outputs(self, batches: list[Batch], captions: Captions, ok: tf.Tensor) -> Tensors:
        ok = ok[:, None] & (captions.mask[..., 0] > 0)
        ids = tf.where(ok[..., None], captions.ids, self._model.decoders[0].special_tokens.pad)
        outputs = {
            "caption": self._model.graph_text.as_scored(ids),
            "text": self._model.graph_text.for_people(ids),
            "log_probability": tf.where(ok, captions.log_probability, 0.0),
            "ok": ok,
        }
        if self._model.confidence_model:
            confidence, unfamiliar = self._model.confidence_model(batches, captions)
            outputs["confidence"] = tf.where(ok, confidence, 0.0)
            outputs["unfamiliar"] = ok & unfamiliar[:, None]
        return outputs


def _traced(
    specs: dict[str, tf.TensorSpec],
    prepare: Callable[[Tensors], _Features],
    answer: Callable[..., Tensors],
) -> Any:
    """Returns the concrete function of `answer(*prepare(inputs))`, with inputs named as `specs`."""
    function = tf.function(lambda **inputs: answer(*prepare(inputs)), autograph=False)
    named = {name: tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()}
    return function.get_concrete_function(**named)
