"""Draws the ratios to the peers."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.engines import PEERS
from bench.speed import Ratios

# A longer bar is cut here, and keeps its label.
LONGEST_BAR = 2.6


def draw(ratios: Ratios, path: Path) -> None:
    """A panel for each number of threads. The file's ending gives its format."""
    names = list(dict.fromkeys(name for name, _ in ratios))
    counts = list(dict.fromkeys(threads for _, threads in ratios))
    figure = Figure((4.5 * len(counts), 1.2 + 0.36 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(counts), sharey=True, squeeze=False)[0]
    height = 0.8 / len(PEERS)
    for panel, threads in zip(panels, counts, strict=True):
        for place, peer in enumerate(PEERS):
            values = [ratios[name, threads][peer] for name in names]
            rows = np.arange(len(names)) + (place + 0.5) * height - 0.4
            bars = panel.barh(rows, np.minimum(values, LONGEST_BAR), height, label=peer)
            panel.bar_label(bars, [f"{value:.2f}" for value in values], padding=2, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xlim=(0, LONGEST_BAR + 0.4), xlabel="the peer's time over Tencast's")
        panel.set(title=f"{threads} thread{'s' * (threads > 1)}", ylim=(len(names) - 0.5, -0.5))
        panel.set_yticks(range(len(names)), names)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
