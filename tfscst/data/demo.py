"""The built-in demo: generated scenes of a few shapes, with generated captions.

As in real data, the captions of a scene differ in wording, order and detail. The likeliest caption
is then not the one with the highest CIDEr, which leaves SCST something to gain over cross-entropy.
"""

import math
import random
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from filelock import FileLock
from PIL import Image, ImageDraw

from tfscst.support.files import atomic, write_json
from tfscst.support.terminal import progress

_VERSION = 1  # raise it when the scenes or captions change
_SPLITS = {"train": 2000, "val": 300, "test": 100}
_CAPTIONS_PER_SCENE = 5
_SIDE = 64
_OVERSAMPLING = 3
_COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 170, 60),
    "blue": (50, 80, 230),
    "yellow": (240, 215, 40),
    "purple": (160, 60, 200),
    "orange": (245, 135, 30),
}
_BACKGROUNDS = {"black": (15, 15, 15), "white": (240, 240, 240), "grey": (125, 125, 125)}
_NOUNS = {
    "circle": ("circle", "circle", "circle", "disc", "ball"),
    "square": ("square", "square", "square", "box", "block"),
    "triangle": ("triangle", "triangle", "triangle", "wedge", "pyramid"),
    "cross": ("cross", "cross", "cross", "plus", "plus sign"),
}
_SIZES = {"small": ("small", "small", "little", "tiny"), "large": ("large", "large", "big", "huge")}
_RADII = {"small": 8, "large": 14}
_OPENINGS = ("", "", "", "there is ", "a picture of ", "a drawing of ", "this image shows ")
_LINKS = ("and", "and", "next to", "beside", "near", "with")
_SETTINGS = ("on a {} background", "on a {} background", "against a {} backdrop", "on {}")


class _Figure(NamedTuple):
    size: str
    colour: str
    shape: str


class _Scene(NamedTuple):
    background: str
    figures: tuple[_Figure, ...]


def demo_folder(cache: Path) -> Path:
    """Returns the folder of the demo dataset, in Karpathy's layout, generating it on first use."""
    folder = cache / "demo" / f"scenes-{_VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with atomic(folder) as scratch:
                _write_dataset(scratch)
    return folder


def _write_dataset(folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    rng = random.Random(_VERSION)
    splits = [split for split, count in _SPLITS.items() for _ in range(count)]
    scenes = _distinct_scenes(rng)
    images = []
    with progress("Drawing the demo's scenes", len(splits)) as bar:
        for index, (scene, split) in enumerate(zip(scenes, splits, strict=True)):
            name = _file_name(index)
            _draw(scene, rng).save(folder / "images" / name)
            sentences = [{"raw": _describe(scene, rng)} for _ in range(_CAPTIONS_PER_SCENE)]
            images.append({"filename": name, "split": split, "sentences": sentences})
            bar.advance()
    description = "tfscst demo: generated scenes and captions"
    write_json(folder / "dataset_demo.json", {"dataset": description, "images": images})


def share_named_rightly(captions: Mapping[str, str]) -> float | None:
    """Returns the share of captions, by their scenes' file names, that are wholly right.

    Such a caption names each figure of its scene once, with its colour and its shape, and no other.
    It is None if they are not of the demo's scenes.
    """
    scenes = _distinct_scenes(random.Random(_VERSION))
    figures = {_file_name(index): scene.figures for index, scene in enumerate(scenes)}
    if not captions.keys() <= figures.keys():
        return None
    shape_of = {noun: shape for shape, nouns in _NOUNS.items() for noun in nouns}
    mention = re.compile(rf"(\w*) ?\b({'|'.join(shape_of)})\b")
    return fmean(
        sorted((colour, shape_of[noun]) for colour, noun in mention.findall(caption.lower()))
        == sorted((figure.colour, figure.shape) for figure in figures[name])
        for name, caption in captions.items()
    )


def _file_name(index: int) -> str:
    return f"scene-{index:04}.png"


def _distinct_scenes(rng: random.Random) -> list[_Scene]:
    """Returns the scenes of all splits. None repeats, so validation scenes are unseen ones."""
    scenes: dict[_Scene, None] = {}
    while len(scenes) < sum(_SPLITS.values()):
        scenes[_random_scene(rng)] = None
    return list(scenes)


def _random_scene(rng: random.Random) -> _Scene:
    colours = rng.sample(list(_COLOURS), rng.choice((2, 2, 3)))
    figures = (
        _Figure(rng.choice(list(_SIZES)), colour, rng.choice(list(_NOUNS))) for colour in colours
    )
    return _Scene(rng.choice(list(_BACKGROUNDS)), tuple(sorted(figures)))


def _draw(scene: _Scene, rng: random.Random) -> Image.Image:
    canvas = Image.new("RGB", (_SIDE * _OVERSAMPLING,) * 2, _BACKGROUNDS[scene.background])
    pen = ImageDraw.Draw(canvas)
    quadrants = rng.sample([(1, 1), (1, 3), (3, 1), (3, 3)], len(scene.figures))
    for figure, (across, down) in zip(scene.figures, quadrants, strict=True):
        x = (_SIDE / 4 * across + rng.uniform(-2, 2)) * _OVERSAMPLING
        y = (_SIDE / 4 * down + rng.uniform(-2, 2)) * _OVERSAMPLING
        radius = _RADII[figure.size] * _OVERSAMPLING
        fill = tuple(channel + rng.randint(-10, 10) for channel in _COLOURS[figure.colour])
        if figure.shape == "circle":
            pen.circle((x, y), radius, fill)
        elif figure.shape == "cross":
            pen.line((x - radius, y, x + radius, y), fill, math.ceil(radius / 2))
            pen.line((x, y - radius, x, y + radius), fill, math.ceil(radius / 2))
        else:
            corners = 4 if figure.shape == "square" else 3
            pen.regular_polygon((x, y, radius * 1.15), corners, fill=fill)
    return canvas.reduce(_OVERSAMPLING)


def _describe(scene: _Scene, rng: random.Random) -> str:
    """Returns a random caption of a scene."""
    # Large figures tend to come first, and small ones are sometimes overlooked.
    head_start = {"large": 0.5, "small": 0}
    lead, *rest = sorted(scene.figures, key=lambda figure: rng.random() - head_start[figure.size])
    mentioned = [figure for figure in rest if figure.size == "large" or rng.random() < 0.7]
    first, *others = (_noun_phrase(figure, rng) for figure in (lead, *mentioned))
    caption = rng.choice(_OPENINGS) + first
    if others:
        caption += f" {rng.choice(_LINKS)} {' and '.join(others)}"
    if rng.random() < 0.5:
        caption += " " + rng.choice(_SETTINGS).format(scene.background)
    return caption.capitalize() + "."


def _noun_phrase(figure: _Figure, rng: random.Random) -> str:
    words = [rng.choice(_SIZES[figure.size])] if rng.random() < 0.5 else []
    words += [figure.colour] if rng.random() < 0.9 else []
    name = " ".join([*words, rng.choice(_NOUNS[figure.shape])])
    return f"an {name}" if name[0] in "aeiou" else f"a {name}"
