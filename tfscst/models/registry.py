"""The families of models."""

from tfscst.config.settings import Config
from tfscst.models.family import Family
from tfscst.models.scratch.family import FromScratch
from tfscst.models.smolvlm.family import SmolVLM

_FAMILIES: dict[str, type[Family]] = {"scratch": FromScratch, "smolvlm": SmolVLM}


def open_family(config: Config) -> Family:
    """Returns the family of the config's decoder, without importing TensorFlow."""
    return _FAMILIES[config.decoder.family](config)


# FORWARD
def build_decoder(settings, tokenizer, *sizes):  # type: ignore  # noqa
    if settings.kind == "pretrained":
        return SmolVLM(Config.model_construct(decoder=settings)).new_decoder(
            tokenizer, None, "plain"
        )
    from tfscst.models.scratch import decoders

    return decoders.build_decoder(settings, tokenizer, *sizes)
