"""The built-in demo: generated scenes of a few shapes, with generated captions.

As in real data, the captions of a scene differ in wording, order and detail. The likeliest
caption is then not the one that agrees best with them all, which is what SCST can gain.
"""

import math
import random
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from PIL import Image, ImageDraw

from tfscst.support.files import atomic, write_json
from tfscst.support.terminal import progress

_VERSION = 1  # raise it when the scenes or captions change
_SPLITS = {"train": 2000, "val": 300, "test": 100}
_CAPTIONS_PER_SCENE = 5
_SIDE, _OVERSAMPLING = 64, 3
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


class _Thing(NamedTuple):
    size: str
    colour: str
    shape: str


class _Scene(NamedTuple):
    background: str
    things: tuple[_Thing, ...]


def demo_folder(cache: Path) -> Path:
    """Returns the demo's folder, in Karpathy's layout, and draws it on first use."""
    folder = cache / "demo" / f"scenes-{_VERSION}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            with atomic(folder) as scratch:
                _write_dataset(scratch)
    return folder


def _write_dataset(folder: Path) -> None:
    (folder / "images").mkdir(parents=True)
    chance = random.Random(_VERSION)
    splits = [split for split, count in _SPLITS.items() for _ in range(count)]
    scenes: dict[_Scene, None] = {}  # distinct, so that validation scenes are unseen ones
    while len(scenes) < len(splits):
        scenes[_invent(chance)] = None
    images = []
    with progress("Drawing the demo's scenes", len(splits)) as bar:
        for index, (scene, split) in enumerate(zip(scenes, splits, strict=True)):
            name = f"scene-{index:04}.png"
            _draw(scene, chance).save(folder / "images" / name)
            sentences = [{"raw": _describe(scene, chance)} for _ in range(_CAPTIONS_PER_SCENE)]
            images.append({"filename": name, "split": split, "sentences": sentences})
            bar.advance()
    about = "tfscst demo: generated scenes and captions"
    write_json(folder / "dataset_demo.json", {"dataset": about, "images": images})


def _invent(chance: random.Random) -> _Scene:
    colours = chance.sample(list(_COLOURS), chance.choice((2, 2, 3)))
    things = (
        _Thing(chance.choice(list(_SIZES)), colour, chance.choice(list(_NOUNS)))
        for colour in colours
    )
    return _Scene(chance.choice(list(_BACKGROUNDS)), tuple(sorted(things)))


def _draw(scene: _Scene, chance: random.Random) -> Image.Image:
    canvas = Image.new("RGB", (_SIDE * _OVERSAMPLING,) * 2, _BACKGROUNDS[scene.background])
    pen = ImageDraw.Draw(canvas)
    quadrants = chance.sample([(1, 1), (1, 3), (3, 1), (3, 3)], len(scene.things))
    for thing, quadrant in zip(scene.things, quadrants, strict=True):
        x, y = ((_SIDE / 4 * it + chance.uniform(-2, 2)) * _OVERSAMPLING for it in quadrant)
        radius = _RADII[thing.size] * _OVERSAMPLING
        fill = tuple(channel + chance.randint(-10, 10) for channel in _COLOURS[thing.colour])
        if thing.shape == "circle":
            pen.circle((x, y), radius, fill)
        elif thing.shape == "cross":
            pen.line((x - radius, y, x + radius, y), fill, math.ceil(radius / 2))
            pen.line((x, y - radius, x, y + radius), fill, math.ceil(radius / 2))
        else:
            corners = 4 if thing.shape == "square" else 3
            pen.regular_polygon((x, y, radius * 1.15), corners, fill=fill)
    return canvas.reduce(_OVERSAMPLING)


def _describe(scene: _Scene, chance: random.Random) -> str:
    # Large things tend to come first, and small ones are sometimes overlooked.
    things = sorted(scene.things, key=lambda it: chance.random() - (it.size == "large") / 2)
    things = things[:1] + [it for it in things[1:] if it.size == "large" or chance.random() < 0.7]
    first, *others = (_name(thing, chance) for thing in things)
    caption = chance.choice(_OPENINGS) + first
    if others:
        caption += f" {chance.choice(_LINKS)} {' and '.join(others)}"
    if chance.random() < 0.5:
        caption += " " + chance.choice(_SETTINGS).format(scene.background)
    return caption.capitalize() + "."


def _name(thing: _Thing, chance: random.Random) -> str:
    words = [chance.choice(_SIZES[thing.size])] if chance.random() < 0.5 else []
    words += [thing.colour] if chance.random() < 0.9 else []
    name = " ".join([*words, chance.choice(_NOUNS[thing.shape])])
    return f"an {name}" if name[0] in "aeiou" else f"a {name}"
