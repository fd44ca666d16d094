"""A run's front page: learning curves, and links to its snapshots."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from grasp_envs.files import write_atomically
from grasping.reports.html import render

_WIDTH, _HEIGHT = 420, 200
_POINTS = 60
_CHARTS = (
    ("Success", "attempts", {"greedy_reward": "greedy", "reward": "all attempts"}),
    ("Success", "minutes", {"greedy_reward": "greedy", "reward": "all attempts"}),
    ("Loss", "epoch", {"loss": "training", "validation_loss": "validation"}),
    ("Exploration", "epoch", {"epsilon": "epsilon", "explored_fraction": "share that explored"}),
    ("Score in training", "epoch", {"positive_score": "successes", "negative_score": "failures"}),
    ("Attempts per second", "epoch", {"attempts_per_second": "all workers"}),
)


def write_index(folder: Path, name: str, history: list[dict[str, Any]]) -> None:
    rows = [row | {"minutes": row["seconds"] / 60} for row in history]
    charts = [chart for title, x, series in _CHARTS if (chart := _chart(rows, title, x, series))]
    snapshots = sorted((page.parent.name for page in folder.glob("epoch_*/vis.html")), reverse=True)
    folder.mkdir(exist_ok=True)
    page = render("index.html", name=name, last=rows[-1] if rows else None, charts=charts, snapshots=snapshots)
    write_atomically(folder / "index.html", page)


def _chart(rows: list[dict[str, Any]], title: str, x: str, series: dict[str, str]) -> dict[str, Any] | None:
    curves = {}
    for key, label in series.items():
        points = np.array([(row[x], row[key]) for row in rows if row.get(key) is not None]).reshape(-1, 2)
        if points[:, 1].any():
            count = len(points) // math.ceil(len(points) / _POINTS)  # Equal parts, so that all are equally smooth.
            curves[label] = np.array([part.mean(axis=0) for part in np.array_split(points, count)])
    if not curves:
        return None
    x_ticks, y_ticks = (_ticks(most) for most in np.vstack(list(curves.values())).max(axis=0))
    scale = np.array([_WIDTH / x_ticks[-1], -_HEIGHT / y_ticks[-1]])
    return {
        "title": title,
        "x": x,
        "width": _WIDTH,
        "height": _HEIGHT,
        "lines": {label: (points * scale + (0, _HEIGHT)).round(1).tolist() for label, points in curves.items()},
        "x_ticks": [(tick * scale[0], f"{tick:g}") for tick in x_ticks],
        "y_ticks": [(_HEIGHT + tick * scale[1], f"{tick:g}") for tick in y_ticks],
    }


def _ticks(most: float) -> np.ndarray:
    """Round numbers from 0 to at least `most`."""
    most = most or 1.0
    power = 10 ** np.floor(np.log10(most / 6))
    step = next(factor * power for factor in (1, 2, 5, 10) if most / (factor * power) <= 6)
    return np.arange(np.ceil(most / step - 1e-9) + 1) * step
