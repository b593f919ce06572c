"""Times the page of `evaluate --report` on many photos: to write it, and to use it in Chromium.

No model is needed: two of each photo's captions stand for two stages' captions.
"""

import argparse
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

from tfscst.config.settings import DataSettings
from tfscst.data.datasets import load_dataset
from tfscst.inference.report.evaluated import Evaluated, StageCaptions
from tfscst.inference.report.page import write_report

# Resolves once the browser has drawn the next frame.
DRAWN = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def made_up_evaluation(data: Path, photos: int) -> Evaluated:
    examples = load_dataset(DataSettings(path=str(data)), None).examples[:photos]
    stages = []
    for stage, position in (("xe", 0), ("scst", -1)):
        captions = [example.captions[position] for example in examples]
        stages.append(StageCaptions(stage, captions, captions, [0.5] * len(examples)))
    groups = [str(index % 20) for index in range(len(examples))]
    return Evaluated(
        model="made-up",
        split="all",
        examples=examples,
        stages=stages,
        stage="scst",
        scores={},
        group_by="group",
        groups=groups,
    )


def time_browser(path: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(offline=True)

        def report(name: str, action: Callable[[str], object], values: list[str]) -> None:
            seconds = []
            for value in values:
                start = time.perf_counter()
                action(value)
                page.evaluate(DRAWN)
                seconds.append(time.perf_counter() - start)
            print(f"{name}: {median(seconds):.2f} s, at most {max(seconds):.2f} s")

        report("Open", page.goto, [path.as_uri()] * 3)
        orders = ["best", "name", "spoiled", "doubtful", "worst"]
        report("Sort", lambda order: page.select_option("#sort", order), orders)
        report("Search", lambda text: page.fill("#search", text), ["a", "dog", "red", "on a", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a dataset with photos, such as Flickr8k's folder")
    parser.add_argument("--photos", type=int, default=5_000)
    options = parser.parse_args()
    evaluated = made_up_evaluation(options.data, options.photos)
    with tempfile.TemporaryDirectory() as folder:
        start, cpu_start = time.perf_counter(), time.process_time()
        write_report(evaluated, path := Path(folder, "page.html"))
        seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
        print(f"Write {len(evaluated.examples):,}: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU")
        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
        print(f"Size: {path.stat().st_size / 1e6:.1f} MB")
        time_browser(path)


if __name__ == "__main__":
    main()
