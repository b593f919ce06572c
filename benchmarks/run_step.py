"""Runs the steps that `save_step.py` saved on JAX's device, compares their results and times them.

It needs only JAX, NumPy and `saved_step.py`. Its exit status is 1 if any result differs.
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

import jax
import numpy as np
from jax.extend.backend import get_backend
from saved_step import SavedStep, sample

jax.config.update("jax_enable_x64", True)  # for the step's counter and the keys of n-grams

Program = Callable[[Sequence[jax.Array]], list[jax.Array]]
# Adam's first step moves a weight by the sign of its gradient, which magnifies rounding.
_TOLERANCES = {"log": 1e-3, "counter": 1e-3, "momentum": 1e-3, "velocity": 1e-3, "weight": 0.02}
_LEAST_SCALE = 0.01


def compiled(text: str) -> Program:
    backend = get_backend()
    return backend.compile_and_load(text, backend.local_devices()[:1]).execute


def differences(
    step: SavedStep, inputs: Sequence[np.ndarray], outputs: Sequence[jax.Array]
) -> dict[str, tuple[float, str]]:
    """Returns the largest relative difference of each kind of result, and that result's name.

    A variable's difference is relative to its change in the step. Some changes are rounding alone,
    so none counts as smaller than a hundredth of the median of its kind.
    """
    by_kind: dict[str, list[tuple[float, float, str]]] = {}
    for result, output in zip(step.results, outputs, strict=True):
        expected = np.array(result.expected)
        before = 0 if result.replaces is None else sample(inputs[result.replaces])
        sizes = _size(sample(np.asarray(output)) - expected), _size(expected - before)
        by_kind.setdefault(result.kind, []).append((*sizes, result.name))
    worst = {}
    for kind, rows in by_kind.items():
        least = max(_LEAST_SCALE * median(change for _, change, _ in rows), sys.float_info.min)
        worst[kind] = max((error / max(change, least), name) for error, change, name in rows)
    return worst


def seconds_a_step(
    step: SavedStep, program: Program, inputs: Sequence[np.ndarray], steps: int
) -> float:
    """Returns the median over consecutive steps on one batch, which is already on the device."""
    state, seconds = _on_device(inputs), []
    for _ in range(steps):
        started = time.perf_counter()
        outputs = jax.block_until_ready(program(state))
        seconds.append(time.perf_counter() - started)
        for result, output in zip(step.results, outputs, strict=True):
            if result.replaces is not None:
                state[result.replaces] = output
    return median(seconds)


def check(step: SavedStep, steps: int) -> bool:
    """Prints each program's time and differences. Returns whether `float32` agrees with the CPU."""
    inputs, agrees = [given.array() for given in step.inputs], True
    for name, text in step.programs.items():
        program = compiled(text)
        worst = differences(step, inputs, program(_on_device(inputs)))
        print(f"  {name}: {1000 * seconds_a_step(step, program, inputs, steps):.1f} ms a step")
        for kind, (difference, where) in worst.items():
            # TF32 keeps three digits, which is enough to sample other words. So it is only shown.
            failed = name == "float32" and difference > _TOLERANCES[kind]
            print(f"    {kind:9}{difference:8.1e}  {where}{'  FAILED' * failed}", flush=True)
            agrees = agrees and not failed
    return agrees


def _on_device(inputs: Sequence[np.ndarray]) -> list[jax.Array]:
    """Returns copies, because the program overwrites its variables."""
    return jax.block_until_ready([jax.device_put(array.copy()) for array in inputs])


def _size(values: np.ndarray) -> float:
    """Returns the root mean square, or infinity if a value is not a number."""
    return np.inf if np.isnan(values).any() else float(np.sqrt(np.mean(values**2)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="Saved steps.")
    parser.add_argument("--steps", type=int, default=20, help="How many to time.")
    options = parser.parse_args()
    print(f"JAX {jax.__version__} on {jax.local_devices()[0].device_kind}.")
    print("The largest relative differences from TensorFlow on a CPU, by kind of result:")
    verdicts = []
    for file in options.files:
        print(file.stem, flush=True)
        verdicts.append(check(SavedStep.read(file), options.steps))
    print("All passed." if all(verdicts) else "FAILED")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
