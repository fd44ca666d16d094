"""What pushes bring: on the packed blocks of Zeng et al. (2018), in totes, and on easy tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from loky import cpu_count
from scipy.spatial.transform import Rotation

from benchmarks.commands import evaluate
from benchmarks.data import TOTE, TWO_FINGER, gripper_files, shared, tote_objects
from benchmarks.policies import RULE, load_policy
from benchmarks.quality import Rows, beside_the_first, real_world, scenes_for
from benchmarks.size import Size
from benchmarks.tote import MAX_TILT, TOTES
from grasp_envs.geometry.convex import all_vertices, mass_properties
from grasp_envs.geometry.meshes import convex_pieces
from grasp_envs.objects.folder import SIZE_LIMITS
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.scene import Poses, SceneSettings, draw_scene
from grasp_envs.workers.pool import Pool
from grasping import Gripper
from grasping.evaluation.play import Rules, play
from grasping.evaluation.summary import compare, scene_record, summarize

_RUNS, _MOTIONS_PER_BLOCK = 10, 3
_SWAP_X_AND_Z = Rotation.from_matrix([[0, 0, 1], [0, -1, 0], [1, 0, 0]])
_TO_SHAPE_FRAME = dict.fromkeys("0178", _SWAP_X_AND_Z) | {"2": Rotation.from_euler("x", -15.4, degrees=True)}
"""The poses are those of V-REP's frame for a shape, which is not the mesh's. With these turns the blocks stand on the
table, and none overlaps another."""
_MIDDLE, _HALF_SIDE = np.array([-0.5, 0.0, 0.0]), 0.224
"""Of the workspace in the arrangements' files. Blocks outside it take no part [m]."""


def arrangement(path: Path) -> tuple[list[Solid], Poses]:
    """Moved so that the middle of the blocks is that of our workspace."""
    solids, poses = [], {}
    for line in path.read_text().splitlines():
        mesh, *numbers = line.split()
        place, angles = np.array(numbers[3:6], float) - _MIDDLE, np.array(numbers[6:9], float)
        if np.abs(place).max() < _HALF_SIDE:
            file = path.parents[1] / "blocks" / mesh
            pieces = convex_pieces(file, np.ones(3), SIZE_LIMITS, "")
            turn = Rotation.from_euler("XYZ", angles) * _TO_SHAPE_FRAME.get(file.stem, Rotation.identity())
            solids.append(solid := Solid.of(f"block_{file.stem}", pieces))
            vertices, centre = turn.apply(all_vertices(pieces)), turn.apply(mass_properties(pieces)[1])
            to_world, _ = Rotation.align_vectors(vertices - centre, all_vertices(solid.pieces))
            poses[len(poses)] = np.append(place + centre, to_world.as_quat())
    places = np.array(list(poses.values()))[:, :2]
    middle = (places.min(axis=0) + places.max(axis=0)) / 2
    return solids, {number: np.append(state[:2] - middle, state[2:]) for number, state in poses.items()}


def packed_episodes(runs: int) -> list[Episode]:
    """The runs of an arrangement differ in their cameras, and the three hands take turns."""
    hands, episodes = [Gripper.load(source) for source in gripper_files(*TWO_FINGER)], []
    for solids, poses in map(arrangement, sorted(shared("vpg/cases").glob("*.txt"))):
        for _ in range(runs):
            number, rng = len(episodes), np.random.default_rng(len(episodes))
            scene = replace(draw_scene(solids, SceneSettings(clear_above=0.1), rng), arrangement=poses)
            episodes.append(Episode(scene, [hands[number % 3]], _MOTIONS_PER_BLOCK * len(solids), rng, number))
    return episodes


def packed(_folder: Path, size: Size, rival: str = RULE) -> Rows:
    def result(source: str, pushes: bool) -> dict:
        policy, rules = load_policy(source), Rules(memory=True, pushes=pushes)
        played = play(packed_episodes(size.of(_RUNS)), lambda _: policy, rules, pool, 2 * cpu_count())
        return summarize([scene_record(episode) for episode in played])

    variants = {"shipped": ("shipped", True), "without pushes": ("shipped", False), rival: (rival, True)}
    with Pool(cpu_count()) as pool:
        yield from beside_the_first((name, result(*variant)) for name, variant in variants.items())


def pushes(folder: Path, size: Size) -> Rows:
    """Each beside the same scenes without pushes."""
    jaws = ("--gripper_types", *gripper_files(*TWO_FINGER), "--max_tilt", MAX_TILT)
    protocols = {
        "tote": ("--bin", *TOTE, "--objects", tote_objects(folder), "--n_test", size.of(TOTES), *jaws),
        "five objects": (*real_world(), *scenes_for(size.attempts), "--memory", True),
    }
    for name, flags in protocols.items():
        with_them, without = (evaluate(folder, *flags, *more, keep_records=True) for more in (["--pushes"], []))
        yield name, {"less_without_pushes": compare(with_them.pop("records"), without["records"])} | with_them
