"""The `tfscst-tui` command."""

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(
        "tfscst-tui", description="Launch tfscst runs, watch them, and read their captions."
    )
    parser.add_argument("runs_dir", nargs="?", type=Path, default="runs", help="default: runs")
    folder = parser.parse_args().runs_dir
    if folder.exists() and not folder.is_dir():
        parser.error(f"{folder} is a file. Give the folder that holds your runs.")
    from tfscst_tui.app import TfscstApp

    TfscstApp(folder).run()


if __name__ == "__main__":
    main()
