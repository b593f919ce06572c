"""Times the rows of `speed.py` with each speed-up turned off, in turns with the unchanged step."""

import argparse
import re
import tempfile
from pathlib import Path

import speed
from switches import SWITCHES
from turns import compare

_AT_ONCE = 5  # processes beside the unchanged one, of about 2 GB each


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    speed.add_workload_options(parser)
    parser.add_argument("--without", type=re.compile, default="", help="a pattern of speed-ups")
    arguments = parser.parse_args()
    ours = speed.OURS
    print("Each row's time without a speed-up, as a multiple of its time with all of them.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        for row, case, work in speed.rows(speed.LSTM_MODELS, arguments, folder):
            names = [
                name
                for name, switch in SWITCHES.items()
                if re.search(switch.rows, row) and arguments.without.search(name)
            ]
            for start in range(0, len(names), _AT_ONCE):
                commands = {name: [*ours, f"--without={name}"] for name in names[start:][:_AT_ONCE]}
                figures = compare({"all": ours, **commands}, work, case.turns, case.runs)
                base = figures["all"]["seconds"]
                ratios = (f"{name} {figures[name]['seconds'] / base:.2f}" for name in commands)
                print(f"{row} ({1000 * base:,.0f} ms): {', '.join(ratios)}", flush=True)


if __name__ == "__main__":
    main()
