"""The settings that decide how a trained decoder writes its captions."""

from dataclasses import dataclass

PRUNING_MARGIN = 5.0


@dataclass(frozen=True)
class DecodingSettings:
    """One value that travels from a command's options to the decoding loop.

    Attributes:
        max_length: the most tokens in a caption, including EOS.
        beam: the beam's width. 1 is greedy decoding.
        top: how many captions to return for each image.
        margin: hypotheses this far below the best partial one, in log probability, are dropped.
    """

    max_length: int
    beam: int = 1
    top: int = 1
    margin: float = PRUNING_MARGIN

    def __post_init__(self) -> None:
        if not 1 <= self.top <= self.beam:
            raise ValueError(
                f"top is {self.top}, but must be from 1 to the beam's width, {self.beam}."
            )
