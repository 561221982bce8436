"""Matplotlib charts of GIFT's tracking scores and texture measures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxtrack.extras import import_extra
from jaxtrack.files import write_recorded


def plot_subsets(
    path: Path,
    scores: Mapping[str, Float[np.ndarray, "metrics 2 classes"]],
    metric_titles: Sequence[str],
    motions: Sequence[str],
    texture_classes: Sequence[str],
) -> None:
    """Plot each tracker's `scores` against texture, with a solid and a dashed line for the two `motions`."""
    figure, panels = _create_figure(len(metric_titles))
    for metric_index, (panel, title) in enumerate(zip(panels, metric_titles, strict=True)):
        for tracker_index, tracker_scores in enumerate(scores.values()):
            for values, style in zip(tracker_scores[metric_index], ("o-", "s--"), strict=True):
                panel.plot(texture_classes, values, style, color=f"C{tracker_index}")
        panel.set(title=title, xlabel="texture", ylim=(0, 100))
        panel.grid(alpha=0.3)
    labels = [f"{name}, {motion}".replace("$", r"\$") for name in scores for motion in motions]
    figure.legend(panels[0].lines, labels, loc="outside right center", frameon=False)
    _save_figure(figure, path)


def plot_measures(
    path: Path, measures: Mapping[str, Sequence[float]], thresholds: Float[np.ndarray, "2 measures"]
) -> None:
    """Plot a histogram of each measure over objects, with the two `thresholds` between its classes."""
    figure, panels = _create_figure(len(measures))
    for panel, (name, values), measure_thresholds in zip(panels, measures.items(), thresholds.T, strict=True):
        panel.hist(values, 20)
        panel.set_title(name)
        for threshold in measure_thresholds:
            panel.axvline(threshold, color="black", linestyle=":")
    panels[0].set_ylabel("objects")
    _save_figure(figure, path)


def _create_figure(panel_count: int) -> tuple[Any, Any]:
    figure = import_extra("matplotlib.figure", "gift").Figure((12, 3.2), layout="constrained")
    return figure, figure.subplots(1, panel_count)


def _save_figure(figure: Any, path: Path) -> None:
    with write_recorded(path) as temporary_path:
        figure.savefig(temporary_path)
