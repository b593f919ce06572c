"""The decoders that are trained from scratch, by the name that a config gives them."""

from tfscst.config.decoders import DecoderSettings
from tfscst.models.decoder import Decoder
from tfscst.models.scratch.lstm_decoders import FC, AoA, Att2all, Att2in, UpDown
from tfscst.models.scratch.transformer_decoder import Transformer
from tfscst.support.errors import InputError
from tfscst.support.importing import import_callable
from tfscst.text.tokenizer import Tokenizer

DECODERS: dict[str, type[Decoder]] = {
    "fc": FC,
    "att2in": Att2in,
    "att2all": Att2all,
    "updown": UpDown,
    "aoa": AoA,
    "transformer": Transformer,
}


def build_decoder(
    settings: DecoderSettings, tokenizer: Tokenizer, feature_size: int, num_regions: int | None
) -> Decoder:
    """Returns a new decoder of the configured kind."""
    kind = DECODERS.get(settings.kind) or import_callable(settings.kind, "decoder.kind")
    if not (isinstance(kind, type) and issubclass(kind, Decoder)):
        raise InputError(f"decoder.kind: '{settings.kind}' must be a subclass of tfscst.Decoder.")
    try:
        decoder = kind(
            words=len(tokenizer),
            feature_size=feature_size,
            locations=num_regions,
            units=settings.units,
            dropout=settings.dropout,
            **settings.keyword_arguments(),
        )
    except (TypeError, ValueError) as error:  # Keras raises the latter for an unknown keyword
        if settings.kind in DECODERS:
            raise
        raise InputError(
            f"decoder.kind: '{settings.kind}' cannot be made: {error}. It must take the keywords "
            "words, feature_size, locations, units and dropout, and any decoder.options."
        ) from error
    decoder.special_tokens = tokenizer.special_tokens  # a subclass's constructor may not take them
    return decoder
