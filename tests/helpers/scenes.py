"""Generated photos with enough detail to tell apart, and to recognise after they are saved anew."""

import numpy as np
from PIL import Image


def scene(seed, side=96):
    """Smooth blotches, in colours that differ from one seed to the next."""
    rng = np.random.default_rng(seed)
    low, spread = rng.uniform(0, 130, 3), rng.uniform(40, 125)
    blotches = low + spread * (0.8 * rng.random((9, 9, 1)) + 0.2 * rng.random((9, 9, 3)))
    return Image.fromarray(blotches.astype("u1")).resize((side, side), Image.Resampling.BICUBIC)


def write_scenes(folder, photos):
    """Takes each photo's name, its caption and its image, and writes them with `captions.csv`."""
    rows = ["image,caption"]
    for name, caption, image in photos:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name)
        rows.append(f"{name},{caption}")
    (folder / "captions.csv").write_text("\n".join(rows) + "\n")
    return folder


def distinct_scenes(seeds, name="{}.png"):
    return [(name.format(seed), f"Scene {seed}", scene(seed)) for seed in seeds]
