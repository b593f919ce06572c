"""Runs the manual's examples, which the current manual and each released one share."""

import json
import shlex
import shutil
from pathlib import Path

from small_data import TINY, UNTIL_LEARNT, run_command, set_options


def tfscst_commands(shell_blocks):
    """Returns the arguments of each `tfscst` command."""
    lines = "".join(shell_blocks).replace("\\\n", "")
    lines = lines.replace("python -m tfscst.fit", "tfscst fit").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tfscst ")]


def check_life_cycle_example(example, trained):
    """The example finds a finished run in its folder, and goes on to an export."""
    shutil.copytree(trained, "runs/birds")
    exec(example, {})
    assert Path("saved_models/birds/1/saved_model.pb").exists()


def check_keras_examples(examples):
    """Each example continues the one before, and ends with three learnt captions."""
    namespace = {}
    for example in examples:
        exec(example, namespace)
        assert namespace.pop("written") == ["a red wall", "a green door", "the blue sky"]


def check_extending_examples(examples, colours, folder):
    """Each example is a file, whose first line is its name."""
    for example in examples:
        heading, *lines = example.splitlines()
        assert len(lines) < 40
        (folder / heading.removeprefix("# ")).write_text(example)
    options = ["--data", colours, "--run-dir", "run", *set_options(TINY | UNTIL_LEARNT)]
    ended = run_command("fit", "mine.yaml", *options, cwd=folder)
    assert ended.returncode == 0, ended.stderr
    assert "reward=cider+0.5*my_reward:no_repeats" in ended.stdout

    (folder / "my_reward.py").write_text("raise SystemExit('captioning must not import this')")
    ended = run_command("caption", "run", colours / "images", "--json", cwd=folder)
    captions = [result["caption"] for result in json.loads(ended.stdout)]
    assert all(colour in captions[at] for at, colour in enumerate(("red", "green", "blue")))
