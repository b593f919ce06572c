"""The decoders that a config can name."""

from tfscst.config.settings import DecoderSettings
from tfscst.models.att2all import Att2all
from tfscst.models.att2in import Att2in
from tfscst.models.decoder import Decoder
from tfscst.models.fc import FC

DECODERS: dict[str, type[Decoder]] = {"fc": FC, "att2in": Att2in, "att2all": Att2all}


def build_decoder(
    settings: DecoderSettings, words: int, feature_size: int, locations: int | None
) -> Decoder:
    return DECODERS[settings.kind](words, feature_size, locations, settings.units, settings.dropout)
