"""Draws the README's chart from the first table of `docs/performance.md`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"

if __name__ == "__main__":
    table = (DOCS / "performance.md").read_text().split("\n\n|")[1]
    rows = re.findall(r"^\| (?!floor)([^|]+) \| ([\d,]+) \|", table, re.MULTILINE)
    names, rates = [name for name, _ in rows], [int(rate.replace(",", "")) for _, rate in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "aioloader"})
    figure, axes = plt.subplots(figsize=(6.4, 2.4), layout="constrained")
    bars = axes.barh(names, rates, color=["#2563eb"] + ["#9ca3af"] * (len(rows) - 1))
    axes.bar_label(bars, padding=4)
    axes.set_title(
        "Photos a second on two cores: ImageNet's training recipe", fontsize=10, loc="left"
    )
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
