"""Choosing the grasps to try in training."""

import numpy as np

from grasp_envs.grasp import Grasp
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.planning.clearance import Terrain
from grasp_envs.sensing.capture import Capture
from grasping.inference.candidates import Candidate, Scored, best_distinct
from grasping.inference.passes import passes
from grasping.inference.policy import Policy
from grasping.inference.search import Request, Search

_TEMPERATURES = (0.5, 5.0)
"""An exploring attempt draws its temperature from this range: from nearly greedy to nearly uniform."""


def choose_grasps(
    policy: Policy, capture: Capture, gripper: Gripper, count: int, epsilon: float, rng: np.random.Generator
) -> tuple[list[Grasp], list[bool]]:
    """Up to `count` different grasps, and whether each explores."""
    search, terrain = Search(policy.scorer, policy.calibration, capture, Request()), Terrain(capture.top)
    ((_, actions),) = next(passes(capture, terrain, policy.options([gripper]), policy.grid, max_tilt=0.0, threads=1))
    scored = search.score(gripper, actions)
    chosen = epsilon_greedy(scored, count, epsilon, rng)
    return [search.grasp(Candidate(scored, number)) for number, _ in chosen], [explores for _, explores in chosen]


def epsilon_greedy(scored: Scored, count: int, epsilon: float, rng: np.random.Generator) -> list[tuple[int, bool]]:
    """Up to `count` different actions, each with whether it explores. Exploring draws by tempered score."""
    untried = scored.merits.copy()
    greedy = (index for _, index in best_distinct([scored]) if np.isfinite(untried[index]))
    chosen = []
    for _ in range(min(count, np.isfinite(untried).sum())):
        explores = bool(rng.random() < epsilon)
        if explores:
            temperature = np.exp(rng.uniform(*np.log(_TEMPERATURES)))
            index = int((untried / temperature + rng.gumbel(size=len(untried))).argmax())
        else:
            index = next(greedy, int(untried.argmax()))
        untried[index] = -np.inf
        chosen.append((index, explores))
    return chosen
