"""HTML pages: a run's learning curves (`write_index`) and an evaluation's attempts (`write_evaluation`).

`render` fills a file of `templates/`. It escapes every value and embeds every picture, so a page is one offline file.
"""

import base64
import io
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from grasp_envs.files import write_atomically
from grasp_envs.grasp import Action, Push
from grasp_envs.sim.drawing import film
from grasp_envs.sim.episode import Episode, Step
from grasping.reports import pictures

_FRAME_DURATION = 120  # [ms] How long an animation shows each frame.
_LAST_FRAME_DURATION = 900  # [ms] It rests on the last one, which shows how the attempt ended.
_GIF_COLOURS = 128  # A small palette keeps a page of many animations small.
_CARD_SIDE = 240  # [px] The height map on an attempt's card is about as large as the page shows it.

_CHART_WIDTH = 420  # [px] The plotted area, without the labels of its axes.
_CHART_HEIGHT = 200  # [px]
_MOST_POINTS = 60  # A longer curve is drawn with only this many points.
_SMOOTHING = 0.06  # Each point is a mean under a bell curve, whose standard deviation is this share of the run.
_MOST_INTERVALS = 6  # An axis has no more gaps between ticks than this, so that its labels have room.


class _Chart(NamedTuple):
    title: str
    x: str  # The metric along x.
    series: dict[str, str]  # The metrics along y, with their labels.
    caption: str


_SUCCESS = {"greedy_reward": "greedy", "reward": "all attempts"}
_CHARTS = (
    _Chart(
        "Success against the loaded policy",
        "minutes",
        {"best_reward": "this run", "loaded_best_reward": "its start"},
        "Both try their best grasp in the same scenes. The lines are noisy, so go by the verdict at the top.",
    ),
    _Chart(
        "Success by attempts",
        "attempts",
        _SUCCESS,
        "This is the share of attempts that held. Greedy ones are the policy's own choices, and the others explore.",
    ),
    _Chart("Success by time", "minutes", _SUCCESS, "These are the same attempts, against the time of training."),
    _Chart(
        "Loss",
        "epoch",
        {"loss": "training", "validation_loss": "validation", "loaded_validation_loss": "its start"},
        "Lower is better. Where a run holds attempts back for validation, a rise in their loss means overfitting.",
    ),
    _Chart(
        "Learning from the teacher",
        "epoch",
        {"label_loss": "policy", "teacher_loss": "teacher"},
        "The teacher learns from attempts, and labels many more grasps for the policy. What they learn from changes "
        "as the run goes on, so these losses may rise. Judge the run by its success.",
    ),
    _Chart(
        "Exploration",
        "epoch",
        {"epsilon": "epsilon", "explored_fraction": "share that explored"},
        "Epsilon is the chance that an attempt tries a grasp which the policy is unsure of, in place of its best.",
    ),
    _Chart(
        "Scores of past attempts",
        "epoch",
        {"positive_score": "successes", "negative_score": "failures"},
        "The further apart these lines are, the better the policy tells grasps that hold from those that fail.",
    ),
    _Chart(
        "Attempts per second",
        "epoch",
        {"attempts_per_second": "all workers"},
        "This falls once the workers also label scenes, and when other programs share the cores.",
    ),
)


def write_index(folder: Path, name: str, history: list[dict[str, Any]], verdict: str | None = None) -> None:
    """Write a run's front page: any verdict, its learning curves, and links to its snapshots."""
    rows = [row | {"minutes": row["seconds"] / 60} for row in history]
    charts = [drawn for chart in _CHARTS if (drawn := _laid_out(chart, rows))]
    snapshots = sorted((page.parent.name for page in folder.glob("epoch_*/vis.html")), reverse=True)
    folder.mkdir(exist_ok=True)
    last = rows[-1] if rows else None
    page = render("index.html", name=name, last=last, verdict=verdict, charts=charts, snapshots=snapshots)
    write_atomically(folder / "index.html", page)


def write_evaluation(folder: Path, result: dict[str, Any], filmed: Sequence[tuple[Episode, Step]]) -> Path:
    cards = (attempt_card(episode, step) for episode, step in filmed)
    return add_page(folder, render("evaluation.html", result=result, attempts=cards))


def add_page(folder: Path, page: bytes) -> Path:
    """Write a page under a name that is free: index.html, index_2.html, and so on."""
    folder.mkdir(parents=True, exist_ok=True)
    names = ("index.html" if number == 1 else f"index_{number}.html" for number in itertools.count(1))
    path = next(folder / name for name in names if not os.path.lexists(folder / name))
    with path.open("xb") as file:
        file.write(page)
    return path


def attempt_card(episode: Episode, step: Step) -> dict[str, Any]:
    """Gather what the template `attempts.html` shows of one filmed attempt."""
    action = step.action
    view = pictures.TopView(step.capture.top, _CARD_SIDE)
    if action:
        view.draw_action(action, step.gripper)
    return {
        "outcome": step.trial.outcome.value,
        "title": f"scene {episode.number}, attempt {episode.steps.index(step) + 1}",
        "gripper": step.gripper.name,
        "object": "" if step.trial.object is None else episode.scene.solids[step.trial.object].name,
        "details": _details(action) if action else "no grasp was offered",
        "height_map": view.picture,
        "film": film(episode.scene, step.gripper, action, step.trial.frames) if action else None,
    }


def render(template: str, **values: object) -> bytes:
    environment = Environment(loader=PackageLoader("grasping.reports"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"url": _data_url, "percent": "{:.1%}".format, "points": lambda share: f"{100 * share:+.1f}"}
    return environment.get_template(template).render(**values).encode(errors="replace")


def _data_url(picture: np.ndarray | Sequence[np.ndarray]) -> str:
    """Embed one picture as a PNG, or several as a looping GIF."""
    kind, data = ("png", png_of(picture)) if isinstance(picture, np.ndarray) else ("gif", _gif_of(picture))
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def png_of(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "png")
    return buffer.getvalue()


def _gif_of(frames: Sequence[np.ndarray]) -> bytes:
    buffer = io.BytesIO()
    first, *rest = (Image.fromarray(frame).quantize(_GIF_COLOURS, Image.Quantize.FASTOCTREE) for frame in frames)
    durations = [_FRAME_DURATION] * len(rest) + [_LAST_FRAME_DURATION]
    first.save(buffer, "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return buffer.getvalue()


def _details(action: Action) -> str:
    if isinstance(action, Push):
        return f"a push of {math.hypot(*action.displacement) * 1000:.0f} mm"
    details = f"width {action.width * 1000:.0f} mm, yaw {math.degrees(action.yaw):.0f}°"
    if math.isfinite(action.score):
        details += f", score {action.score:.2f}"
    if action.uncertainty is not None:
        risks = (f"{name} {chance:.2f}" for name, chance in action.outcomes.items() if name != "held")
        details += f" ± {action.uncertainty:.2f}; expected: {', '.join(risks)}"
    return details


def _laid_out(chart: _Chart, rows: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Lay one chart out in the pixels of an SVG, whose y points down. Return None if it has nothing to show."""
    curves = {}
    for key, label in chart.series.items():
        points = np.array([(row[chart.x], row[key]) for row in rows if row.get(key) is not None]).reshape(-1, 2)
        if points[:, 1].any():
            curves[label] = _smoothed(points)
    if not curves:
        return None
    x_ticks, y_ticks = (_ticks(most) for most in np.vstack(list(curves.values())).max(axis=0))
    scale = np.array([_CHART_WIDTH / x_ticks[-1], -_CHART_HEIGHT / y_ticks[-1]])
    return {
        "title": chart.title,
        "caption": chart.caption,
        "x": chart.x,
        "width": _CHART_WIDTH,
        "height": _CHART_HEIGHT,
        "lines": {label: (points * scale + (0, _CHART_HEIGHT)).round(1).tolist() for label, points in curves.items()},
        "x_ticks": [(tick * scale[0], f"{tick:g}") for tick in x_ticks],
        "y_ticks": [(_CHART_HEIGHT + tick * scale[1], f"{tick:g}") for tick in y_ticks],
    }


def _smoothed(points: np.ndarray) -> np.ndarray:
    """Average a curve of points (N, 2), so that its trend shows through the noise of single epochs."""
    places = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).round().astype(int)
    weights = np.exp(-(((np.arange(len(points)) - places[:, None]) / (_SMOOTHING * len(points))) ** 2) / 2)
    return np.asarray(weights @ points / weights.sum(axis=1, keepdims=True))


def _ticks(most: float) -> np.ndarray:
    """Choose evenly spaced, round numbers from 0 to at least `most`."""
    most = most or 1.0
    power = 10 ** np.floor(np.log10(most / _MOST_INTERVALS))
    step = next(factor * power for factor in (1, 2, 5, 10) if most / (factor * power) <= _MOST_INTERVALS)
    return np.arange(np.ceil(most / step - 1e-9) + 1) * step
