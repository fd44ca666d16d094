"""An evaluation's page: its figures, and animations of attempts."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grasp_envs.grasp import Action, Push
from grasp_envs.sim.drawing import film
from grasp_envs.sim.episode import Episode, Step
from grasping.reports import pictures
from grasping.reports.html import render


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
