"""A snapshot's page: greedy episodes, and what the network made of their first scene."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np

from grasp_envs.files import write_atomically
from grasp_envs.grasp import Grasp
from grasp_envs.sim.drawing import Camera, scene_picture
from grasp_envs.sim.episode import Episode
from grasping.models.model import Model
from grasping.planner.policy import Policy
from grasping.planner.search import Pass
from grasping.reports import pictures
from grasping.reports.explanation import explanation_picture
from grasping.reports.pages import attempt_card, render

_TILE = 128  # [pixels] Half the side of the view that a score map is cut from.


def write_snapshot(path: Path, name: str, epoch: int, policy: Policy, played: Iterable[Episode]) -> None:
    """`played` are filmed episodes of this policy, whose scorer is a `Model`."""
    sections = {episode.number: _section(episode, policy) for episode in played if episode.steps}
    scale = pictures.colour_scale(np.tile(np.linspace(0, 1, 256), (14, 1)))
    path.parent.mkdir(parents=True, exist_ok=True)
    episodes = [sections[number] for number in sorted(sections)]
    write_atomically(path, render("snapshot.html", name=name, epoch=epoch, episodes=episodes, scale=scale))


def _section(episode: Episode, policy: Policy) -> dict[str, Any]:
    first = episode.steps[0]
    gripper, top_map = first.gripper, first.capture.top
    grasp = first.action if isinstance(first.action, Grasp) else None
    (tool,) = policy.tools([gripper])
    ((_, candidates),) = policy.search(first.capture, [tool]).find(Pass())
    logits = policy.scorer.score(candidates) if len(candidates) else np.zeros(0)
    scores = policy.probability(logits, gripper.is_cup)
    yaws = policy.grid.yaws(candidates.openings)

    view, small = pictures.TopView(top_map, 384), pictures.TopView(top_map, 2 * _TILE)
    if first.action:
        view.draw_action(first.action, gripper)
    corners = small.pixels(candidates.position[:, :2]) if len(candidates) else np.full((1, 2), _TILE)
    left, top = np.maximum(corners.min(axis=0) - 16, 0)
    side = int(np.ptp(corners, axis=0).max()) + 32

    def tile(opening: int, yaw: float) -> dict[str, Any]:
        own = (candidates.opening == opening) & (candidates.yaw == yaw)
        picture = pictures.score_tile(small, candidates.position[own, :2], scores[own])
        is_best = bool(own.any() and own[scores.argmax()])
        return {"picture": picture[top : top + side, left : left + side], "is_best": is_best}

    camera = Camera((0, 0, 0.02), 0.34, 0.8, -math.pi / 2, (384, 384))
    return {
        "gripper": gripper,
        "scene": scene_picture(camera, episode.scene, first.poses),
        "observation": view.with_legend(),
        "hand": pictures.gripper_picture(gripper, 240),
        "yaws": np.degrees(yaws).tolist(),
        "is_halved": len(yaws) < policy.grid.num_rotations,
        "rows": [
            {"width": opening.width, "tiles": [tile(number, yaw) for yaw in yaws]}
            for number, opening in enumerate(tool.openings)
        ],
        "why": explanation_picture(cast(Model, policy.scorer), top_map, gripper, grasp, 300) if grasp else None,
        "attempts": [attempt_card(episode, step) for step in episode.steps],
    }
