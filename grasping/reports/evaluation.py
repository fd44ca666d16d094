"""An evaluation's page: its figures, and animations of attempts."""

import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from grasp_envs.sim.drawing import film
from grasp_envs.sim.episode import Episode, Step
from grasping.reports import pictures
from grasping.reports.html import render


def attempt_card(episode: Episode, step: Step) -> dict[str, Any]:
    grasp, view = step.grasp, pictures.TopView(step.capture.top, 240)
    details = "no grasp was offered"
    if grasp:
        view.draw_grasp(grasp, step.gripper.opening(grasp.width))
        details = f"width {grasp.width * 1000:.0f} mm, yaw {math.degrees(grasp.yaw):.0f}°"
        details += f", score {grasp.score:.2f}" * math.isfinite(grasp.score)
        if grasp.uncertainty is not None:
            risks = (f"{name} {chance:.2f}" for name, chance in grasp.outcomes.items() if name != "held")
            details += f" ± {grasp.uncertainty:.2f}; expected: {', '.join(risks)}"
    return {
        "outcome": step.trial.outcome.value,
        "title": f"scene {episode.number}, attempt {episode.steps.index(step) + 1}",
        "gripper": step.gripper.name,
        "object": "" if step.trial.object is None else episode.scene.solids[step.trial.object].name,
        "details": details,
        "observation": view.picture,
        "film": film(episode.scene, step.gripper, grasp, step.trial.frames) if grasp else None,
    }


def write_evaluation(folder: Path, result: dict[str, Any], filmed: Sequence[tuple[Episode, Step]]) -> Path:
    """Adds one file under a name that is free: index.html, index_2.html, and so on."""
    page = render("evaluation.html", result=result, attempts=(attempt_card(*pair) for pair in filmed))
    folder.mkdir(parents=True, exist_ok=True)
    names = ("index.html" if number == 1 else f"index_{number}.html" for number in itertools.count(1))
    path = next(folder / name for name in names if not os.path.lexists(folder / name))
    with path.open("xb") as file:
        file.write(page)
    return path
