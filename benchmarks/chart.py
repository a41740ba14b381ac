"""Draws the README's chart from the first table under "Photos" in `docs/performance.md`."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"

if __name__ == "__main__":
    section = (DOCS / "performance.md").read_text().split("\n## Photos\n")[1]
    table = section.split("\n\n|")[1].split("\n\n")[0]
    rows = re.findall(r"^\| (?!floor)([^|]+) \| ([\d,]+) \|", table, re.MULTILINE)
    names, rates = [name for name, _ in rows], [int(rate.replace(",", "")) for _, rate in rows]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "aioloader"})
    figure, axes = plt.subplots(figsize=(6.4, 0.6 + 0.3 * len(rows)), layout="constrained")
    colours = ["#2563eb" if name.startswith("aioloader") else "#9ca3af" for name in names]
    axes.bar_label(axes.barh(names, rates, color=colours), fmt="{:,.0f}", padding=4)
    axes.set_title(
        "Photos a second on two cores: ImageNet's training recipe", fontsize=10, loc="left"
    )
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
