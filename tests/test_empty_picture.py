"""A workspace from a picture of the empty container: making it, following the container, and its file."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.totes import Tote, bucket, camera, photo, render, slab, turn

from grasp_envs.geometry.transforms import apply, heading, inverse, pose
from grasp_envs.io.array_files import read_image
from grasp_envs.setup.survey import survey
from grasping import Box, DepthView, Gripper, InputError, Picker, Workspace

TOTE = Tote(centre=(0.5, 0.1, 0.02), degrees=20)
TUB = replace(TOTE, size=(0.48, 0.34, 0.11), taper=5, fillet=0.04)
ABOVE = camera(0.85, 5, 20, target=TOTE.centre)
ROBOT = [slab((0.43, 0.37, 0.1), (0.16, 0.16, 0.2))]


@pytest.fixture(scope="module")
def tools(gripper):
    return [gripper, Gripper.load("suction_20")]


@pytest.fixture(scope="module")
def workspace():
    return Workspace.from_empty([photo(TOTE.slabs(), ABOVE, noise=1, seed=seed) for seed in range(3)])


def put_back(tote, x, y, degrees):
    return replace(
        tote, centre=tuple(tote.centre + turn("z", tote.degrees) @ (x, y, 0)), degrees=tote.degrees + degrees
    )


def box_in(tote, x, y):
    return tote.placed((x, y, 0.02), (0.03, 0.06, 0.04))


def parts(name, tote):
    """The slabs that give good depth, and those that give patchy depth."""
    if name == "tub":
        return tote.slabs()[-1:], tote.walls()
    if name == "bucket":
        lifted = [
            (np.add(centre, (0, 0, tote.centre[2])), *rest) for centre, *rest in bucket(0.3, 0.16, tote.centre[:2], 6)
        ]
        return [tote.placed((0, 0, -0.003), (0.31, 0.31, 0.006))], lifted
    ribs = [tote.placed((x, y, 0.06), (0.008, 0.016, 0.12)) for x in (-0.12, 0.04, 0.16) for y in (-0.142, 0.142)]
    ribs += [tote.placed((x, 0, 0.002), (0.01, 0.25, 0.004)) for x in (-0.15, 0.15)]
    dividers = [tote.placed((0, 0, 0.06), (0.005, 0.3, 0.12)), tote.placed((-0.1, 0, 0.04), (0.2, 0.005, 0.08))]
    return [*tote.slabs(), *{"ribs": ribs, "dividers": dividers}[name]], []


@pytest.mark.parametrize(("shift", "noise"), [((0, 0, 0), 0), ((0.02, 0, 3), 0), ((-0.014, 0.014, -3), 1)], ids=str)
@pytest.mark.parametrize("name", ["tub", "bucket", "ribs", "dividers"])
def test_a_container_of_any_shape_is_emptied_and_never_grasped(policy, tools, name, shift, noise):
    def view(tote, things, seed):
        solid, patchy = parts(name, tote)
        return photo([*solid, *ROBOT, *things], ABOVE, patchy=patchy, noise=noise, seed=seed)

    tote = TUB if name == "tub" else TOTE
    workspace, moved = Workspace.from_empty([view(tote, [], seed) for seed in range(2)]), put_back(tote, *shift)
    boxes = [box_in(moved, 0.09, -0.02), box_in(moved, -0.08, 0.07)]
    grasps = policy.predict(view(moved, boxes, 2), tools, workspace, top_k=10)
    off = np.array([[np.linalg.norm((grasp.position - box[0])[:2]) for box in boxes] for grasp in grasps])
    assert (off.min(axis=1) < 0.045).all() and (off.min(axis=0) < 0.03).all() and not grasps.warnings
    picker = Picker(policy, tools, workspace)
    assert picker.next(view(moved, [], 3)) is None and picker.reason.startswith("empty"), picker.reason


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(st.floats(-0.02, 0.02), st.floats(-0.02, 0.02), st.floats(-3, 3), st.integers(0, 8))
def test_the_tote_is_found_where_it_was_put_back(workspace, x, y, degrees, count):
    tote = put_back(TOTE, x, y, degrees)
    surveyed = survey(
        [photo(tote.slabs() + tote.contents(count, np.random.default_rng(count)), ABOVE, noise=1)], workspace
    )
    assert surveyed.refusal is None
    T_then_now = surveyed.T_world_grid @ inverse(workspace.background.T_world_grid)
    assert apply(T_then_now, np.array(TOTE.centre)) == pytest.approx(tote.centre, abs=0.003)
    assert np.degrees(heading(T_then_now)) == pytest.approx(degrees, abs=1.0)


@pytest.mark.parametrize(
    "shift", [(0.03, 0, 0), (0, -0.05, 0), (0.1, 0.1, 0), (0, 0, 6), (0, 0, 90), (2, 0, 0)], ids=str
)
def test_a_tote_that_has_moved_further_is_named_and_not_grasped(policy, tools, workspace, shift):
    tote, picker = put_back(TOTE, *shift), Picker(policy, tools, workspace)
    assert picker.next(photo([*tote.slabs(), box_in(tote, 0, 0)], ABOVE, noise=1)) is None
    assert picker.reason.startswith("stuck: the tote has moved") and picker.left


def test_a_tote_that_is_full_to_the_rim_is_still_picked_from(policy, tools, workspace):
    tote = put_back(TOTE, 0.015, -0.01, 2)
    top = tote.placed((0.05, 0, 0.15), (0.03, 0.06, 0.04))
    grasp = Picker(policy, tools[0], workspace).next(photo([*tote.slabs(), tote.load(0.13), top], ABOVE, noise=1))
    assert np.linalg.norm(grasp.position - top[0]) < 0.035


def test_the_robots_base_on_a_bare_table_is_fixed(policy, tools):
    T, base = camera(0.8), slab((0.12, 0.1, 0.04), (0.06, 0.12, 0.08))
    picker = Picker(policy, tools, Workspace.from_empty(photo([base], T, noise=0.5)))
    grasp = picker.next(photo([base, slab((-0.25, -0.1, 0.02), (0.03, 0.06, 0.04))], T, noise=0.5, seed=1))
    assert np.linalg.norm(grasp.position[:2] - (-0.25, -0.1)) < 0.03
    assert picker.next(photo([base], T, noise=0.5, seed=2)) is None and picker.reason.startswith("empty"), picker.reason


def test_a_base_that_overhangs_the_tote_stays_behind_when_the_tote_shifts(policy, tools):
    tote, T = Tote(), camera(0.9)
    bracket = [slab((0, 0.19, 0.2), (0.1, 0.12, 0.03)), slab((0, 0.23, 0.1), (0.1, 0.04, 0.2))]
    workspace = Workspace.from_empty(photo([*tote.slabs(), *bracket], T))
    assert not policy.predict(photo([*put_back(tote, 0.02, 0.02, 0).slabs(), *bracket], T), tools, workspace)


def test_of_two_totes_it_is_the_one_that_the_camera_is_aimed_at_or_the_one_that_is_named():
    one, other = (Tote((0.3, 0.25, 0.1), (x, 0, 0.006)) for x in (-0.18, 0.18))
    view = photo(one.slabs() + other.slabs(), camera(1.0, target=(0.08, 0, 0)))
    assert Workspace.from_empty(view).center == pytest.approx(other.centre, abs=0.005)
    assert Workspace.from_empty(view, near=(-0.2, 0, 0)).center == pytest.approx(one.centre, abs=0.005)


def test_a_tilted_pose_is_corrected_in_every_frame(policy, gripper):
    reported, box = pose(turn("y", 2) @ ABOVE[:3, :3], ABOVE[:3, 3]), box_in(TOTE, 0.05, 0)
    empty, full = (DepthView(*render(TOTE.slabs() + things, ABOVE, scale=2), reported) for things in ([], [box]))
    (grasp,) = policy.predict(full, gripper, Workspace.from_empty(empty))
    assert (np.abs((grasp.position - box[0]) @ box[2]) < (0.005, 0.02, 0.02)).all()


def test_views_without_a_pose_give_grasps_in_the_cameras_frame(policy, gripper):
    moved = put_back(TOTE, 0.015, 0, 2)
    box = box_in(moved, 0.05, 0)
    empty, full = (DepthView(*render(slabs, ABOVE, scale=2)) for slabs in (TOTE.slabs(), [*moved.slabs(), box]))
    workspace = Workspace.from_empty([empty, empty])
    (grasp,) = policy.predict(full, gripper, workspace)
    assert (np.abs((apply(ABOVE, grasp.position) - box[0]) @ box[2]) < (0.005, 0.02, 0.02)).all()
    with pytest.raises(InputError, match="had no pose, but a view has one"):
        policy.predict(photo(TOTE.slabs(), ABOVE), gripper, workspace)


def test_wrong_units_are_named_and_not_taken_for_a_moved_tote(policy, gripper, workspace):
    depth, K = render(TOTE.slabs(), ABOVE, scale=2)
    with pytest.raises(InputError, match="millimetres"):
        policy.predict(DepthView(depth * 1000, K, ABOVE), gripper, workspace)


def test_the_noise_is_measured():
    quiet, noisy = (Workspace.from_empty(photo(TOTE.slabs(), ABOVE, noise=each)).background.noise for each in (0, 1))
    # At 0.85 m the sensor model has 3 mm, of which a 3 × 3 median leaves about four tenths.
    assert quiet < 0.0001 and noisy == pytest.approx(0.0012, rel=0.35)


@pytest.mark.parametrize("is_posed", [True, False])
@pytest.mark.parametrize("tool", ["parallel_80", "suction_20"])
@pytest.mark.parametrize("number", [0, 1])
def test_in_a_real_tote_the_best_grasps_are_on_what_the_empty_picture_lacks(policy, data, number, tool, is_posed):
    folder = data / "depth/arc_tote"
    K, T = (np.loadtxt(folder / f"camera-{number}.{name}.txt") for name in ("intrinsics", "pose"))
    empty, full = (
        DepthView(read_image(folder / f"{name}-{number}.depth.png"), K, T if is_posed else None, 1e-4)
        for name in ("background", "input")
    )
    workspace = Workspace.from_empty(empty)
    grasps = policy.predict(full, Gripper.load(tool), workspace, top_k=10, max_tilt=0.6)
    assert grasps and not grasps.warnings
    v, u = np.nonzero((full.depth > 0) & (empty.depth - full.depth > 0.012))
    T_world_camera = full.T_world_camera @ workspace.background.corrections[0]
    things = apply(T_world_camera, (np.linalg.inv(K) @ [u, v, np.ones(len(u))] * full.depth[v, u]).T)
    for grasp in grasps:
        x, y, z = ((things - grasp.position) @ grasp.T_world_grasp[:3, :3]).T
        assert ((np.abs(x) < grasp.width / 2) & (np.abs(y) < 0.012) & (z > -0.004) & (z < 0.06)).sum() > 10


# The file.


def test_every_kind_of_workspace_is_loaded_as_it_was_saved(workspace):
    post = Box((0.1, 0.2, 0.3), (0.05, 0.05, 0.6), 0.3)
    for each in (workspace, workspace.with_declared([post], 0.2), TOTE.declared(fixtures=[post]), Workspace()):
        each.save("folder/tote.npz")
        assert Workspace.load("folder/tote.npz") == each
    assert workspace != Workspace.from_empty(photo(TOTE.slabs(), ABOVE))


def test_a_workspace_of_format_1_opens(policy, gripper):
    workspace = Workspace.load(Path(__file__).parent / "stored/workspace_1.npz")
    assert workspace.center == pytest.approx(TOTE.centre, abs=0.004) and workspace.clear_above == 0.2
    box = box_in(TOTE, 0.05, 0)
    (grasp,) = policy.predict(photo([*TOTE.slabs(), box], ABOVE), gripper, workspace)
    assert np.linalg.norm(grasp.position - box[0]) < 0.03


def test_saving_replaces_no_other_file(workspace):
    np.savez("mine.npz", depth=np.ones(3))
    before = Path("mine.npz").read_bytes()
    with pytest.raises(InputError, match="is not a saved workspace"):
        workspace.save("mine.npz")
    assert Path("mine.npz").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"grasping_workspace_version": 2}, "format version 2"),
        ({"grasping_workspace_version": None}, "is not a workspace"),
        ({"floor": np.ones((4, 4), bool)}, "damaged: floor"),
        ({"rim": np.nan}, "damaged: rim"),
        ({"eyes": None}, "damaged"),
        ({"declared": "{"}, "damaged"),
        ({"height": np.zeros((3000, 3000), np.float32)}, "limit is 20 MB"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_faulty_file_is_refused_with_the_cause(workspace, change, cause):
    workspace.save("tote.npz")
    arrays = {name: array for name, array in (dict(np.load("tote.npz")) | change).items() if array is not None}
    np.savez_compressed("faulty.npz", **arrays)
    with pytest.raises(InputError, match=f"faulty.npz.*{cause}"):
        Workspace.load("faulty.npz")


def test_the_commands_make_a_workspace_and_use_it(cli):
    box = box_in(TUB, 0.05, 0)
    for name, things in (("empty", []), ("full", [box])):
        view = photo(TUB.slabs() + things, ABOVE, noise=0.5)
        np.save(f"{name}.npy", view.depth)
    np.savetxt("K.txt", view.intrinsics), np.savetxt("T.txt", ABOVE)
    ran = cli("workspace --depth empty.npy empty.npy --intrinsics K.txt --pose T.txt --output tub.npz --image tub.png")
    assert ran.status == 0 and "a container of" in ran.out and Path("tub.png").exists(), ran.err
    words = "predict --depth full.npy --intrinsics K.txt --pose T.txt --gripper parallel_80 --workspace_file tub.npz"
    (grasp,) = cli(words, "--json result.json --image grasps.png").json["grasps"]
    assert np.linalg.norm(grasp["position"] - box[0]) < 0.03
    assert "leave out" in cli(words, "--bin 0.4 0.3 0.1").err
