"""Which tokens' attention is shown for each word, where tokens and words do not line up."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from small_data import write_photo

from tfscst.inference.attention_figure import attention_by_word, draw_attention
from tfscst.inference.caption_writer import Caption


def by_word(pieces):
    """Writes a token for each piece of bytes, then EOS and padding. Position n attends with n."""
    ids = np.arange(len(pieces) + 2)
    tokenizer = SimpleNamespace(
        special_tokens=SimpleNamespace(eos=len(pieces)),
        decode=lambda ids: b"".join(pieces[: len(ids)]).decode(errors="ignore").strip(),
    )
    caption = Caption(tokenizer.decode(ids), 0.0, ids, ids <= len(pieces))
    return attention_by_word(tokenizer, caption, ids[:, None] * np.ones(4))


CAT, DOG = "猫".encode(), "狗".encode()


@pytest.mark.parametrize(
    ("pieces", "wanted"),
    [
        ([CAT, DOG], [0, 1]),
        ([CAT + DOG, CAT], [0, 0, 1]),
        ([b" ", CAT[:1], CAT[1:2], CAT[2:], DOG[:2], DOG[2:]], [1.5, 4.5]),
        ([CAT + DOG[:1], DOG[1:], b"T"], [0, 1, 2]),
        ([CAT, DOG[:1]], [0]),
    ],
    ids=["whole", "two in a token", "bytes", "across tokens", "cut off"],
)
def test_a_chinese_character_gets_the_attention_of_the_tokens_that_wrote_it(pieces, wanted):
    assert by_word(pieces)[:, 0].tolist() == wanted


@pytest.mark.parametrize("pieces", [[], [b" "], [CAT[:2]]])
def test_an_empty_caption_has_no_words(pieces):
    assert by_word(pieces).shape == (0, 4)


def test_an_empty_captions_figure_is_the_photo_alone(tmp_path):
    photo = write_photo(tmp_path / "photo.png", (255, 0, 0), (90, 60))
    draw_attention(photo, "", by_word([]), tmp_path / "out.png")
    figure = Image.open(tmp_path / "out.png").convert("RGB")
    assert figure.getpixel((figure.width // 2, figure.height // 2)) == (255, 0, 0)
