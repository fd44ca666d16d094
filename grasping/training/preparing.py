"""From attempts to a model's examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grasp_envs.attempt import Attempt
from grasp_envs.perception.capture import Capture
from grasp_envs.planning.actions import Placement
from grasp_envs.planning.clearance import Terrain
from grasping.models.scorer import Preparer


def examples_for(model: Preparer, attempts: Sequence[Attempt]) -> list[Any]:
    """In the same order. Each scene is projected once for each approach."""
    views: dict[tuple[Capture, bytes], list[Attempt]] = {}
    for attempt in attempts:
        views.setdefault((attempt.capture, attempt.approach.tobytes()), []).append(attempt)
    examples: dict[Attempt, Any] = {}
    for (capture, approach), members in views.items():
        seen = capture.project(np.frombuffer(approach))
        placements = [Placement(each.opening, *seen.from_world(each.position, each.yaw)) for each in members]
        examples.update(zip(members, model.examples(Terrain(seen), placements), strict=True))
    return [examples[attempt] for attempt in attempts]
