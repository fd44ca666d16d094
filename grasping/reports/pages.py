"""The pages of a run and of an evaluation. Each is one file, and everything put into it is escaped."""

import base64
import io
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from grasp_envs.files import write_atomically
from grasp_envs.grasp import Action, Push
from grasp_envs.sim.drawing import film
from grasp_envs.sim.episode import Episode, Step
from grasping.reports import pictures

# Templates into self-contained pages. Everything put into them is escaped.


def data_url(picture: np.ndarray | Sequence[np.ndarray]) -> str:
    """A PNG of one picture, or a looping GIF of several that rests on the last."""
    buffer = io.BytesIO()
    if isinstance(picture, np.ndarray):
        Image.fromarray(picture).save(buffer, kind := "png")
    else:
        first, *rest = (Image.fromarray(frame).quantize(128, Image.Quantize.FASTOCTREE) for frame in picture)
        durations = [120] * len(rest) + [900]
        first.save(buffer, kind := "gif", save_all=True, append_images=rest, duration=durations, loop=0)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render(template: str, **values: object) -> bytes:
    environment = Environment(loader=PackageLoader("grasping.reports"), autoescape=True, undefined=StrictUndefined)
    environment.filters |= {"url": data_url, "percent": "{:.1%}".format, "points": lambda share: f"{100 * share:+.1f}"}
    return environment.get_template(template).render(**values).encode(errors="replace")


# A run's front page: learning curves, and links to its snapshots.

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


# An evaluation's page: its figures, and animations of attempts.


def attempt_card(episode: Episode, step: Step) -> dict[str, Any]:
    action, view = step.action, pictures.TopView(step.capture.top, 240)
    if action:
        view.draw_action(action, step.gripper)
    return {
        "outcome": step.trial.outcome.value,
        "title": f"scene {episode.number}, attempt {episode.steps.index(step) + 1}",
        "gripper": step.gripper.name,
        "object": "" if step.trial.object is None else episode.scene.solids[step.trial.object].name,
        "details": _details(action) if action else "no grasp was offered",
        "observation": view.picture,
        "film": film(episode.scene, step.gripper, action, step.trial.frames) if action else None,
    }


def _details(action: Action) -> str:
    if isinstance(action, Push):
        return f"a push of {math.hypot(*action.displacement) * 1000:.0f} mm"
    details = f"width {action.width * 1000:.0f} mm, yaw {math.degrees(action.yaw):.0f}°"
    details += f", score {action.score:.2f}" * math.isfinite(action.score)
    if action.uncertainty is not None:
        risks = (f"{name} {chance:.2f}" for name, chance in action.outcomes.items() if name != "held")
        details += f" ± {action.uncertainty:.2f}; expected: {', '.join(risks)}"
    return details


def write_evaluation(folder: Path, result: dict[str, Any], filmed: Sequence[tuple[Episode, Step]]) -> Path:
    """Adds one file under a name that is free: index.html, index_2.html, and so on."""
    page = render("evaluation.html", result=result, attempts=(attempt_card(*pair) for pair in filmed))
    folder.mkdir(parents=True, exist_ok=True)
    names = ("index.html" if number == 1 else f"index_{number}.html" for number in itertools.count(1))
    path = next(folder / name for name in names if not os.path.lexists(folder / name))
    with path.open("xb") as file:
        file.write(page)
    return path
