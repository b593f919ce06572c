"""What a run decided about its data's splits, which it keeps whatever becomes of the photos."""

from pydantic import BaseModel


class SplitChoices(BaseModel):
    """How one dataset's splits differ from those that its annotations name.

    Photos are listed by `Example.key`.
    """

    held_out: list[str] = []
    """The training photos that became the validation split."""
    left_out: dict[str, str] = {}
    """The photos that would have flattered a score, each with the reason."""
