"""Bins, tilted grasps and the wrist in the simulator."""

import math
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from grasp_envs.errors import InputError
from grasp_envs.files import ASSETS
from grasp_envs.geometry.convex import all_vertices, box
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.hand import Hand
from grasp_envs.sim.jobs import Job, run_job
from grasp_envs.sim.scene import Scene, SceneSettings, draw_scene
from grasp_envs.sim.trial import GraspExecution
from grasp_envs.sim.world import World
from grasping import Gripper
from grasping.evaluation.settings import Evaluate
from grasping.evaluation.summary import scene_record, summarize

TOTE = (0.4, 0.3, 0.14)
SIN, COS = 0.5, math.sqrt(3) / 2
CUBE = Solid.of("cube", [box([0.04] * 3)])


def cube_at(x, y=0.0):
    return {0: np.array([x, y, 0.02, 0, 0, 0, 1])}


def attempt(bullet, scene, poses, gripper, grasp):
    """The episode after one step."""
    episode = Episode(scene, [gripper], 1, np.random.default_rng(0), film=True)
    episode.poses, episode.capture = poses, "unused"
    result = run_job(bullet, replace(episode.try_actions(gripper, [grasp]), observe=False))
    episode.steps[0].trial = result.trials[0]
    return episode


def trial_of(*arguments):
    return attempt(*arguments).steps[0].trial


@pytest.mark.parametrize(("approach", "yaw"), [((SIN, 0, -COS), 1.0), ((-0.5, 0.5, -math.sqrt(0.5)), -2.0)])
def test_a_tilted_grasp_is_run_as_returned(bullet, gripper, approach, yaw):
    grasp = replace(gripper.grasp((0.1, 0.1, 0.1), yaw, 0.06, approach=approach), standoff=0.13)
    world = World(bullet, Scene((CUBE,)), cube_at(-0.15))
    hand = Hand(bullet, gripper, tilts=True)
    execution = GraspExecution(world, hand, grasp, film=True)
    assert execution.descend()
    np.testing.assert_allclose(hand.T_world_base(), grasp.T_world_base, atol=1e-4)
    assert hand.joints() == pytest.approx(grasp.joints, abs=1e-4)
    moves = np.array([frame.T_world_base[:3, 3] for frame in execution.trial.frames]) - grasp.T_world_base[:3, 3]
    np.testing.assert_allclose(moves[0], -0.13 * np.array(approach), atol=1e-4)
    np.testing.assert_allclose(np.cross(moves, approach), 0, atol=1e-4)


def test_a_leaning_box_is_lifted_along_its_normal(bullet, gripper):
    """A 160 × 40 × 30 mm box, raised by 30° towards +x, with its upper end on a wall at x = 0.2."""
    scene = Scene((Solid.of("box", [box([0.16, 0.04, 0.03])]),), bin=TOTE)
    centre = np.array([0.2 - 0.08 * COS - 0.015 * SIN, 0, 0.08 * SIN + 0.015 * COS])
    poses = {0: np.array([*centre, 0, -math.sin(math.pi / 12), 0, math.cos(math.pi / 12)])}
    approach = np.array([SIN, 0, -COS])
    grasp = gripper.grasp(centre + 0.01 * approach, math.pi / 2, 0.07, approach=approach)
    trial = trial_of(bullet, scene, poses, gripper, grasp)
    assert (trial.outcome, trial.hit_fixture) == ("success", False)
    # Back by 100 mm along the line, and then up by 150 mm.
    end = trial.frames[-1].T_world_base[:3, 3] - grasp.T_world_base[:3, 3]
    np.testing.assert_allclose(end, (-0.1 * SIN, 0, 0.1 * COS + 0.15), atol=1e-3)


@pytest.mark.parametrize("name", ["parallel_80", "three_finger"])
def test_after_a_success_the_object_is_out_of_the_bin(bullet, name):
    gripper = Gripper.load(name)
    grasp = gripper.grasp((0, 0, gripper.opening(gripper.max_width).dip + 0.004), 0, gripper.max_width)
    trial = trial_of(bullet, Scene((CUBE,), bin=(0.4, 0.3, 0.3)), cube_at(0), gripper, grasp)
    assert trial.outcome == "success"
    assert 0.3 < trial.frames[-1].poses[0][2] - 0.02 < 0.35


@pytest.mark.parametrize(("diameter", "outcome"), [(0.09, "collision"), (0.06, "success"), (0, "success")])
def test_a_wrist_that_meets_a_wall_is_a_hit(bullet, gripper, diameter, outcome):
    """The hand's axis is 38 mm from the wall, and its flat side faces it. The wrist starts above the rim."""
    gripper = replace(gripper, wrist_diameter=diameter)
    grasp = replace(gripper.grasp((0, 0.112, 0.004), 0, 0.08), standoff=0.3)
    episode = attempt(bullet, Scene((CUBE,), bin=(0.4, 0.3, 0.3)), cube_at(0, 0.112), gripper, grasp)
    summary = summarize([scene_record(episode)])
    (record,) = summary["records"][0]["attempts"]
    assert (record["outcome"], record["hit_bin"]) == (outcome, outcome == "collision")
    assert (summary["bin_hits"], record["approach"]) == (outcome == "collision", [0, 0, -1])


def test_starting_inside_a_light_object_is_a_collision(bullet, gripper):
    grasp = replace(gripper.grasp((0.058, 0, 0.03), 0, 0.08), standoff=0.002)
    trial = trial_of(bullet, Scene((replace(CUBE, mass=0.02),), bin=TOTE), cube_at(0), gripper, grasp)
    assert (trial.outcome, trial.hit_fixture, trial.steps) == ("collision", False, 0)


def test_the_wrist_adds_a_cylinder_and_changes_nothing_else(tmp_path):
    path = tmp_path / "hand.toml"
    path.write_text(f"urdf = '{ASSETS / 'grippers/parallel_80.urdf'}'\nwrist_diameter = 0.2")
    bare = Gripper.load(path)
    wristed = pickle.loads(pickle.dumps(bare.with_wrist()))
    assert bare.with_wrist() is bare.with_wrist() and wristed.with_wrist() is wristed
    assert wristed.document == bare.document
    assert wristed.grasp((0, 0, 0), 1, 0.05).to_dict() | {"score": 0} == bare.grasp((0, 0, 0), 1, 0.05, 0).to_dict()
    tops = [all_vertices([p for p, _ in g.pieces(0, g.T_grasp_base(0))]).max(axis=0) for g in (bare, wristed)]
    np.testing.assert_allclose(tops[1], (0.1, 0.1, tops[0][2] + 0.2), atol=1e-6)
    opening = wristed.opening(0.08)
    overhead = opening.undersides[0, np.searchsorted(opening.coordinates, 0.09), len(opening.coordinates) // 2]
    assert overhead * 0.0005 == pytest.approx(tops[0][2], abs=0.001)
    path.write_text(path.read_text().replace("= 0.2", "= 90"))
    with pytest.raises(InputError, match="wrist_diameter is 90"):
        Gripper.load(path)


def test_what_ends_beyond_the_walls_is_lost(bullet):
    poses = {0: cube_at(0.178)[0], 1: cube_at(0, 0.18)[0]}
    assert run_job(bullet, Job(Scene((CUBE, CUBE), bin=TOTE), poses, observe=False)).lost == [1]


def test_the_tote_protocol_drops_ten_objects_inside_and_sees_the_walls(bullet):
    flags, rng = Evaluate(bin=TOTE), np.random.default_rng(0)
    settings = flags.scene_settings(flags.noise)
    scene = draw_scene(ObjectSet("tune", wide=flags.is_wide).draw(settings.count, rng, TOTE), settings, rng)
    assert (len(scene.solids), settings.max_steps, len(scene.cameras), scene.noise) == (10, 20, 1, 1)
    T_world_camera = scene.cameras[0][0]
    assert T_world_camera[2, 3] == pytest.approx(0.7) and -T_world_camera[2, 2] > math.cos(math.radians(10))
    result = run_job(bullet, Job(scene, observe=False))
    assert len(result.poses) == 10
    for piece, number in scene.pieces(result.poses):
        inside = piece.vertices[piece.vertices[:, 2] < 0.13]
        assert number >= 10 or (np.abs(inside[:, :2]) < (0.202, 0.152)).all()
    (view,) = replace(scene, noise=0).views({}, 0)
    on_rim = np.linalg.solve(T_world_camera, [0.203, 0, 0.14, 1])[:3]
    column, row, _ = np.rint(view.intrinsics @ on_rim / on_rim[2]).astype(int)
    assert view.depth[row, column] == pytest.approx(on_rim[2], abs=0.001)


def test_a_bin_in_millimetres_is_refused():
    with pytest.raises(InputError, match="--bin takes"):
        SceneSettings(bin=(400, 300, 140))


def test_a_worker_plays_a_bin_without_scipy(gripper):
    rng = np.random.default_rng(0)
    scene = draw_scene([CUBE], SceneSettings(targets=1, bin=TOTE), rng)
    job = Job(scene, None, 1, gripper.with_wrist(), (gripper.grasp((0, 0, 0.1), 0, 0.08, approach=(1, 0, -2)),))
    code = (
        "import pickle, sys; from grasp_envs.sim.bullet import Bullet; from grasp_envs.sim.jobs import run_job;"
        "assert run_job(Bullet(), pickle.load(sys.stdin.buffer)).capture;"
        "assert not {'scipy', 'torch'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(job), check=True)
