"""Measures the error that quantising A adds on a model's activations, and fails if it is too great.

A row's error is |C - exact| / |exact| in the Euclidean norm, where exact is the unquantised A times
the weight as stored. Time is the CPU time of a daemon with one thread. Given a baseline, the two
daemons take turns at each layer, so that both meet the same noise.
"""

import argparse
import contextlib
import os
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import service
from numpy.typing import NDArray

import amxgemm

# For s8 weights of each group size, the greatest error that a row may have.
BOUNDS = {0: 0.15, 32: 0.07}
OPS_PER_LAYER = 32  # at most, in a timed pass

Matrix = NDArray[np.float32]


@dataclass
class Layer:
    name: str
    w: Matrix
    a: Matrix


class Side:
    """A build's daemon with the layers' weights, and a client of it."""

    def __init__(
        self, daemon: service.Service, client: amxgemm.Client, layers: list[Layer], group_size: int
    ) -> None:
        self.client = client
        self.threads = Path(f"/proc/{daemon.daemon.pid}/task")
        self.weights = {
            layer.name: client.register(layer.w, store_as="s8", group_size=group_size)
            for layer in layers
        }
        rows = len(layers[0].a)
        self.a = {k: client.zeros((rows, k)) for k in {w.k for w in self.weights.values()}}
        self.c = {n: client.zeros((rows, n)) for n in {w.n for w in self.weights.values()}}

    def row_errors(self, layer: Layer) -> Matrix:
        weight = self.weights[layer.name]
        exact = layer.a @ self.client.read_rows(weight, np.arange(weight.n)).T
        error = self.client.matmul(weight, layer.a, self.c[weight.n]) - exact
        errors: Matrix = np.linalg.norm(error, axis=1) / np.linalg.norm(exact, axis=1)
        return errors

    def multiply(self, layer: Layer, m: int, starts: NDArray[np.int64]) -> None:
        """One list keeps the daemon from polling between ops, and one C from merging them."""
        weight = self.weights[layer.name]
        a, c = self.a[weight.k], self.c[weight.n][:m]
        a[:] = layer.a
        self.client.submit(amxgemm.Op(weight, a[first : first + m], c) for first in starts).wait()

    def cpu_seconds(self) -> float:
        lines = (path.read_text() for path in self.threads.glob("*/schedstat"))
        return 1e-9 * sum(int(line.split()[0]) for line in lines)


@contextlib.contextmanager
def start(build: str, layers: list[Layer], group_size: int) -> Iterator[Side]:
    with (
        service.serve(build, "--threads=1", "--autotune-rounds=0") as daemon,
        amxgemm.connect(daemon.socket) as client,
    ):
        yield Side(daemon, client, layers, group_size)


def report_errors(label: str, side: Side, layers: list[Layer]) -> float:
    """Returns the worst."""
    errors = np.stack([side.row_errors(layer) for layer in layers])
    layer, row = np.unravel_index(errors.argmax(), errors.shape)
    median, rare = np.quantile(errors, [0.5, 0.999])
    print(
        f"  {label:8}  median {median:.2%}, 99.9% under {rare:.2%},"
        f" worst {errors.max():.2%} (row {row} of {layers[layer].name})",
        flush=True,
    )
    return float(errors.max())


def time_pass(sides: list[Side], layers: list[Layer], m: int, seed: int) -> list[float]:
    """Each side's seconds for ops of m rows on every layer."""
    random = np.random.default_rng(seed)
    before = [side.cpu_seconds() for side in sides]
    for turn, layer in enumerate(layers, seed):
        starts = m * random.permutation(len(layer.a) // m)[:OPS_PER_LAYER]
        for side in reversed(sides) if turn % 2 else sides:
            side.multiply(layer, m, starts)
    return [side.cpu_seconds() - seconds for side, seconds in zip(sides, before, strict=True)]


def report_time(sides: list[Side], layers: list[Layer], m: int, pairs: int) -> None:
    passes = [time_pass(sides, layers, m, seed) for seed in range(pairs)]
    line = f"  M={m:<6}  {1e3 * statistics.median(seconds[0] for seconds in passes):.1f} ms"
    if len(sides) > 1:
        changes = [ours / baseline - 1 for ours, baseline in passes]
        line += f", {statistics.median(changes):+.1%} on the baseline"
        line += f" (from {min(changes):+.1%} to {max(changes):+.1%})"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("activations", type=Path, help="from activations.py")
    parser.add_argument("--baseline", help="another build's folder")
    parser.add_argument("--rows", type=int, nargs="*", default=[1, 512], help="the Ms to time")
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()

    with np.load(arguments.activations) as arrays:
        names = [key.removesuffix(".w") for key in arrays if key.endswith(".w")]
        layers = [Layer(name, arrays[f"{name}.w"], arrays[f"{name}.a"]) for name in names]
    rows = len(layers[0].a)
    if arguments.pairs < 1 or not all(1 <= m <= rows for m in arguments.rows):
        parser.error(f"--pairs takes a positive number, and --rows numbers from 1 to {rows}")
    builds = {"ours": os.environ["AMXGEMM_BUILD"]}
    if arguments.baseline:
        builds["baseline"] = arguments.baseline

    print(f"{rows} rows of each of {len(layers)} layers; medians of {arguments.pairs} passes")
    missed = []
    for group_size, bound in BOUNDS.items():
        print(f"s8, group_size {group_size}: no row may be over {bound:.0%}")
        with contextlib.ExitStack() as stack:
            sides = {
                label: stack.enter_context(start(build, layers, group_size))
                for label, build in builds.items()
            }
            worst = {label: report_errors(label, side, layers) for label, side in sides.items()}
            for m in arguments.rows:
                report_time(list(sides.values()), layers, m, arguments.pairs)
        if not worst["ours"] <= bound:
            missed.append(group_size)
    if missed:
        sys.exit(f"Over the bound with the group sizes {missed}")


if __name__ == "__main__":
    main()
