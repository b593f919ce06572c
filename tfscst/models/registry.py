"""The decoders that a config can name."""

from tfscst.config.order import Role
from tfscst.config.settings import DecoderSettings
from tfscst.models.decoder import Decoder
from tfscst.models.recurrent.att2all import Att2all
from tfscst.models.recurrent.att2in import Att2in
from tfscst.models.recurrent.fc import FC
from tfscst.models.recurrent.student import as_student
from tfscst.models.recurrent.teacher import as_teacher
from tfscst.models.recurrent.updown import UpDown
from tfscst.support.errors import InputError
from tfscst.support.importing import import_callable

DECODERS: dict[str, type[Decoder]] = {
    "fc": FC,
    "att2in": Att2in,
    "att2all": Att2all,
    "updown": UpDown,
}


def build_decoder(
    settings: DecoderSettings, words: int, feature_size: int, locations: int | None, role: Role
) -> Decoder:
    kind = DECODERS.get(settings.kind) or import_callable(settings.kind, "decoder.kind")
    if not (isinstance(kind, type) and issubclass(kind, Decoder)):
        raise InputError(f"decoder.kind: '{settings.kind}' must be a subclass of tfscst.Decoder.")
    decoder = kind(words, feature_size, locations, settings.units, settings.dropout)
    if role == "teacher":
        return as_teacher(decoder, settings.max_length)
    return as_student(decoder) if role == "student" else decoder
