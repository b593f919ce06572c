"""Which tokens' attention is shown for each word, where tokens and words do not line up."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from small_data import write_photo

from tfscst.config.settings import EncoderSettings
from tfscst.inference.attention_figure import FigureFolder, attention_by_word
from tfscst.inference.photo_stream import NamedPhoto


def by_word(pieces):
    """Writes a token for each piece of bytes, then EOS and padding. Position n attends with n."""
    ids = np.arange(len(pieces) + 2)
    tokenizer = SimpleNamespace(
        special_tokens=SimpleNamespace(eos=len(pieces)),
        decode=lambda ids: b"".join(pieces[: len(ids)]).decode(errors="ignore").strip(),
    )
    caption = SimpleNamespace(text=tokenizer.decode(ids), ids=ids, mask=ids <= len(pieces))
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


def figure_of(folder, caption, attention):
    """Draws the attention on a red photo."""
    photo = write_photo(folder / "photo.png", (255, 0, 0), (90, 60))
    figures = FigureFolder(folder / "figures", EncoderSettings(), overwrite=False)
    return Image.open(figures.draw(NamedPhoto(0, "photo", photo), caption, attention)).convert(
        "RGB"
    )


def test_an_empty_captions_figure_is_the_photo_alone(tmp_path):
    figure = figure_of(tmp_path, "", by_word([]))
    assert figure.getpixel((figure.width // 2, figure.height // 2)) == (255, 0, 0)


def test_the_figure_is_bright_where_the_model_looked(tmp_path):
    figure = figure_of(tmp_path, "$\\left", np.array([[0.0, 1, 0, 0]]))
    pixels = np.asarray(figure).astype(int)
    panel = pixels[:, pixels.shape[1] // 2 :]
    is_photo = (panel[..., 0] > 30) & (panel[..., 1] < 10)
    centre, bright = (
        np.argwhere(mask).mean(axis=0) for mask in (is_photo, is_photo & (panel[..., 0] > 240))
    )
    assert bright[0] < centre[0] - 20
    assert bright[1] > centre[1] + 20
