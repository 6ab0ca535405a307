"""Usage: chart.py RESULTS.json CHART.svg

Draws our speed over oneDNN's against M, with a line for each type, from the suites decode and
gemma. The chart has no background, and its colours are of middle lightness, so that it can be read
on light and dark pages alike. Dashes tell the lines apart where colour does not.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib
from matplotlib.figure import Figure

INK = "#768390"
LINES = {
    "f32": ("#3b82d6", "solid"),
    "bf16": ("#d9730d", "dashed"),
    "s8": ("#1f9d6b", "dotted"),
    "u8s8": ("#c45ab3", "dashdot"),
}
STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
    **{f"axes.spines.{side}": False for side in ["left", "right", "top", "bottom"]},
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "amxgemmd",  # the same results give the same file
}


def mean_ratios(results: dict[str, Any], type_name: str) -> dict[int, float]:
    """For each M, the mean over the layers for which oneDNN gave a right result."""
    ratios: dict[int, list[float]] = defaultdict(list)
    for table in results.get("speed", []):
        if table["suite"] in ("decode", "gemma") and table["type"] == type_name:
            for row in table["shapes"]:
                if row["ratio"] and not row["peer_is_wrong"]:
                    ratios[row["m"]].append(row["ratio"])
    return {m: geometric_mean(ratios[m]) for m in sorted(ratios)}


def draw(results: dict[str, Any], lines: dict[str, dict[int, float]]) -> Figure:
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.axhline(1, color=INK, linewidth=1)
    for name, means in lines.items():
        colour, dashes = LINES[name]
        axes.plot(list(means), list(means.values()), ".", color=colour, ls=dashes, label=name)

    rows = [2**power for power in range(10)]
    axes.set_xscale("log", base=2)
    axes.set_xticks(rows, [str(m) for m in rows])
    axes.set_xlabel("M, the rows of A")
    axes.yaxis.set_major_formatter("{x:.3}x")
    axes.tick_params(which="both", length=0)
    axes.grid(axis="y", color=INK, alpha=0.25)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncol=4, frameon=False, handlelength=3)
    setting = f"{results['isa']}, {results['threads']} threads; geometric mean of the layers"
    axes.set_title(f"Speed over {results['peer']} ({setting})", loc="left", size="medium", pad=28)
    return figure


def main(source: str, target: str) -> None:
    results = json.loads(Path(source).read_text())
    lines = {name: means for name in LINES if (means := mean_ratios(results, name))}
    if not lines:
        print(f"No chart: {source} has no right result of oneDNN's from gemma or decode")
        Path(target).unlink(missing_ok=True)
        return
    with matplotlib.rc_context(STYLE):
        draw(results, lines).savefig(target, transparent=True, metadata={"Date": None})
    print(f"The same as a chart: {target}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
