"""Drives the terminal app, and reads its screen as text."""

import asyncio
import re
import time
from pathlib import Path

from textual.widgets import Input

from tfscst_tui.app import TfscstApp

# `python -m tfscst` finds this in the working folder. It answers at once, and notes its arguments.
STAND_IN = """
import json, sys
with open("commands.txt", "a") as file:
    print(*sys.argv[1:], file=file)
print("A note.", file=sys.stderr)
if "--beam=0" in sys.argv:
    sys.exit("Error: The beam is 0.")
if sys.argv[1] == "review":
    print("http://127.0.0.1:1/secret/", flush=True)
    sys.stdin.read()
if sys.argv[1] != "caption":
    print("The result.")
    sys.exit()
for path in map(str.strip, sys.stdin):
    words = "a red square and a blue circle"
    answer = {"caption": words, "text": f"Beam {'--beam=3' in sys.argv}.", "confidence": 0.5}
    answer["attention_weights"] = [[float(cell == word) for cell in range(4)] for word in range(7)]
    answer = {"error": "it is empty"} if "broken" in path else answer
    print(json.dumps({"image_id": path, **answer}), flush=True)
"""


def use_stand_in():
    """Replaces the commands that would load TensorFlow. Returns a function that lists the calls."""
    Path("tfscst.py").write_text(STAND_IN)
    return lambda: Path("commands.txt").read_text().splitlines()


def shown(pilot):
    return "\n".join(line.text for line in pilot.app.screen._compositor.render_strips())


async def until(pilot, pattern, seconds=30):
    deadline = time.monotonic() + seconds
    while not re.search(pattern, shown(pilot), re.DOTALL):
        assert time.monotonic() < deadline, f"{pattern} is not in:\n{shown(pilot)}"
        await asyncio.sleep(0.05 if seconds <= 30 else 0.5)
    await pilot.pause()


async def press(pilot, keys, then):
    """Presses the keys, which spaces separate, and waits until the screen matches `then`."""
    await pilot.press(*keys.split())
    await until(pilot, then)


async def fill(pilot, **fields):
    for name, value in fields.items():
        pilot.app.screen.query_one(f"#{name}", Input).value = value
    await pilot.pause()


def drive(steps, size=(100, 30), folder="runs"):
    async def run():
        async with TfscstApp(Path(folder)).run_test(size=size) as pilot:
            await steps(pilot)

    asyncio.run(run())
