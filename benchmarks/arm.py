"""Arms that move a tote's contents to another in simulation, each beside its hand alone in the same totes."""

import multiprocessing
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pybullet_data
from loky import cpu_count
from threadpoolctl import threadpool_limits

from benchmarks.data import carton_objects, gripper_files, shared, small_objects, tote_objects
from benchmarks.policies import load_policy
from benchmarks.quality import Rows
from benchmarks.size import Size
from grasp_envs.sim.bullet import Bullet
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.jobs import run_job
from grasp_envs.sim.scene import Scene
from grasping import Arm, Cell, Gripper, Picker
from grasping.cell.cell import MAX_TILT
from grasping.cell.motions import Motions
from grasping.demo.layout import Layout
from grasping.demo.tote import PICKS_PER_OBJECT, ToteRun
from grasping.evaluation.play import Player, Rules
from grasping.evaluation.summary import interval, paired_difference
from grasping.flags import WorldFlags

TOTES = 20
_HIGH_RELEASE = 0.03  # [m]
_HARD_PRESS = 150.0  # [N] A collaborative arm is commonly set to stop at about this force.
# For each cell: its objects, and how many of them a tote holds.
CELLS = {
    "ur5e with robotiq": (tote_objects, 10),
    "panda": (tote_objects, 10),
    "xarm6": (tote_objects, 10),
    "ur5e with a cup": (carton_objects, 4),
    "so101": (small_objects, 3),
}


def arm(folder: Path, size: Size) -> Rows:
    with ProcessPoolExecutor(cpu_count(), multiprocessing.get_context("spawn")) as pool:
        for name, (objects, _) in CELLS.items():
            play_tote, numbers = partial(play, name, objects(folder)), range(size.of(TOTES))
            feeling = list(pool.map(play_tote, numbers))
            numb = list(pool.map(partial(play_tote, with_hand_alone=False, feels=False), numbers))
            yield name, figures(feeling) | {"without stopping on contact": _presses(numb) | _moved(numb, feeling)}


@cache
def load_arm(name: str) -> Arm:
    if name.startswith("ur5e"):
        hand = "suction_30" if name.endswith("cup") else gripper_files("robotiq")[0]
        path, arguments = shared("arms/ur_description/urdf/ur.urdf.xacro"), {"name": "ur", "ur_type": "ur5e"}
        return Arm.load(path, Gripper.load(hand), tool_link="tool0", xacro_args=arguments)
    files = {"panda": "franka_panda/panda.urdf", "xarm6": "xarm/xarm6_with_gripper.urdf"}
    return Arm.load(Path(pybullet_data.getDataPath(), files[name]) if name in files else gripper_files(name)[0])


def play(name: str, objects: str, number: int, with_hand_alone: bool = True, feels: bool = True) -> dict[str, Any]:
    """One tote. The arm moves at its own limits, and gets as many picks as evaluation allows."""
    threadpool_limits(1)
    arm, policy = load_arm(name), load_policy("shipped")
    scene = tote(name, objects, number)
    run, seconds = ToteRun(_bullet(), policy, arm, scene, speed=1.0), []
    run.simulated.feels = feels

    # All of `plan` but the Picker's own time, which its questions to the arm are not part of.
    spent = Counter[str]()

    def note_time() -> None:
        if spent:
            seconds.append(spent["plan"] - spent["next"] + spent["pick"])
        spent.clear()

    with ExitStack() as patches:
        for owner, method in ((Cell, "plan"), (Picker, "next"), (Motions, "pick")):
            patches.enter_context(patch.object(owner, method, _timed(getattr(owner, method), spent)))
        run.play(note_time)
    note_time()

    result = vars(run.simulated.record) | {"objects": run.objects, "moved": run.moved}
    result |= {"planning": seconds, "reason": run.reason}
    if with_hand_alone:
        steps, rng = PICKS_PER_OBJECT * run.objects, np.random.default_rng(number)
        result["hand alone"] = _cleared(Episode(scene, [arm.gripper], steps, rng))
    return result


def tote(name: str, objects: str, number: int) -> Scene:
    return Layout.of(load_arm(name)).scene(_sampler(name, objects), 0, number)


def figures(totes: list[dict[str, Any]]) -> dict[str, Any]:
    objects, moved, alone = (np.array([each[key] for each in totes]) for key in ("objects", "moved", "hand alone"))
    drops, planning = (np.concatenate([each[key] for each in totes]) for key in ("drops", "planning"))
    total = {key: sum(each[key] for each in totes) for key in ("lifted", "dropped", "seconds")}
    return total | {
        "objects": int(objects.sum()),
        "moved": moved.sum() / objects.sum(),
        "moved_ci95": interval(moved, objects),
        "hand alone": alone.sum() / objects.sum(),
        "less the hand alone": paired_difference(*(np.column_stack([each, objects]) for each in (moved, alone))),
        "touches": sum((each["touches"] for each in totes), Counter()),
        "ended on contact": sum((each["contacts"] for each in totes), Counter()),
        **_presses(totes),
        "releases": len(drops),
        "high releases": int((drops > _HIGH_RELEASE).sum()),
        "planning seconds": {"median": np.median(planning), "worst": planning.max(), "plans": len(planning)},
        "moved an hour": 3600 * moved.sum() / total["seconds"],
        "reasons": Counter(each["reason"][:45] for each in totes),
    }


def _presses(totes: list[dict[str, Any]]) -> dict[str, Any]:
    forces = np.concatenate([each["forces"] for each in totes])
    hard_presses = int((forces > _HARD_PRESS).sum())
    return {"picks": len(forces), "hard presses": hard_presses, "greatest force": forces.max(initial=0)}


def _moved(totes: list[dict[str, Any]], others: list[dict[str, Any]]) -> dict[str, Any]:
    counts = (np.array([(each["moved"], each["objects"]) for each in group]) for group in (totes, others))
    return {"moved, less with stopping": paired_difference(*counts)}


def _cleared(episode: Episode) -> int:
    player = Player(load_policy("shipped"), episode, Rules(max_tilt=MAX_TILT, memory=True))
    episode.record(run_job(_bullet(), episode.first_job()))
    while not episode.is_over:
        episode.record(run_job(_bullet(), player.next_job()))
    return sum(step.trial.outcome == "success" for step in episode.steps)


def _timed(function: Callable[..., Any], spent: Counter[str]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments)
        spent[function.__name__] += time.perf_counter() - start
        return result

    return timed


@cache
def _sampler(name: str, objects: str):
    return Layout.of(load_arm(name)).sampler(WorldFlags(objects=objects, target_num=CELLS[name][1]))


@cache
def _bullet() -> Bullet:
    return Bullet()
