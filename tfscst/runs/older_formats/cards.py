"""The model cards of older packed models."""

# Packs of format 1 say this. Whatever is packed or exported from them holds no such vectors.
_OF_PACKED_FORMAT_1 = (
    "  For that mark, the model holds one feature vector each of some training photos.\n"
)


def updated_card(card: str) -> str:
    """Returns a packed model's card as it holds for a new pack or export of that model."""
    return card.replace(_OF_PACKED_FORMAT_1, "")
