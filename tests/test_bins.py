"""Bins that are declared, and bins that are found."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.totes import Tote, camera, distance_to, points_in, render, slab, turn

from grasp_envs.geometry.transforms import apply, inverse, pose
from grasp_envs.io.views import DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import HEIGHT_UNIT, Kind
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasp_envs.sim.cameras import add_sensor_noise

TOTE, RAISED = Tote(degrees=20), Tote(centre=(0.02, 0.0, 0.06), degrees=-35)
POSE = camera(0.8, 8, 30)


def view(slabs, T=POSE, *, factor=1.0, reported=None, **options):
    depth, K = render(slabs, T, scale=2)
    depth = add_sensor_noise(depth, 1.0, np.random.default_rng(0)) * factor
    return DepthView(depth, K, T if reported is None else reported, **options)


def filled(tote):
    return tote.slabs() + tote.contents(6, np.random.default_rng(1))


def assert_fits(workspace, tote, T_level_world=None):
    """The fixtures cover the walls, and take at most 15 mm from each side of the inside."""
    T = np.eye(4) if T_level_world is None else T_level_world
    assert distance_to(workspace.fixtures, apply(T, points_in(tote.walls()))).max() < 0.004
    assert (np.sort(tote.size[:2]) - np.sort(workspace.inside.size[:2]) < 0.03).all()
    floor = np.subtract(workspace.inside.center, (0, 0, workspace.inside.size[2] / 2))
    assert apply(inverse(T), floor) == pytest.approx(tote.centre, abs=0.008)


@pytest.mark.parametrize("tote", [TOTE, RAISED], ids=["on the table", "raised"])
@pytest.mark.parametrize("load", [(0.008, 0, 0), (0.03, 0, 0), (0.14, 0, 0), (0.06, 0.09, 0), (0.02, 0, 3)], ids=str)
def test_a_declared_floor_is_trusted_under_any_load(tote, load):
    surveyed = survey([view([*tote.slabs(), tote.load(*load)])], tote.declared())
    assert surveyed.warnings == surveyed.errors == []
    assert surveyed.T_world_grid[:3, 3] == pytest.approx(tote.centre, abs=0.001)
    assert surveyed.T_world_grid @ surveyed.images[0].T_grid_camera == pytest.approx(POSE, abs=0.005)


@pytest.mark.parametrize("factor", [0.93, 0.97, 1.03, 1.07])
def test_a_declared_floor_shows_a_wrong_depth_scale(factor):
    surveyed = survey([view(filled(RAISED), factor=factor)], RAISED.declared())
    (message,) = surveyed.warnings + surveyed.errors
    assert "the bin's floor" in message and "depth scale" in message and "table height" in message
    fitted = survey([view(filled(RAISED), factor=factor, fit_scale=True)], RAISED.declared())
    assert fitted.warnings == fitted.errors == []
    assert np.median(fitted.images[0].depth / render(filled(RAISED), POSE, scale=2)[0]) == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("workspace", [TOTE.declared(), None], ids=["declared", "found"])
def test_a_floor_shows_a_tilted_pose(workspace):
    reported = pose(turn("y", 2) @ POSE[:3, :3], POSE[:3, 3])
    surveyed = survey([view(filled(TOTE), reported=reported)], workspace)
    assert "pose was turned" in surveyed.warnings[-1] and not surveyed.errors
    assert surveyed.T_world_grid @ surveyed.images[0].T_grid_camera == pytest.approx(POSE, abs=0.005)
    assert_fits(surveyed.workspace, TOTE)


def test_a_declared_bin_is_not_searched_for(monkeypatch):
    def search(*arguments):
        raise AssertionError("searched")

    monkeypatch.setattr("grasp_envs.setup.bins.find_bin", search)
    monkeypatch.setattr("grasp_envs.setup.survey.find_table", search)
    seen = view(filled(TOTE))
    assert survey([seen], TOTE.declared()).errors == []
    for undeclared in (seen, DepthView(seen.depth, seen.intrinsics)):
        with pytest.raises(AssertionError, match="searched"):
            survey([undeclared], None)


def test_a_declared_bin_does_not_hide_wrong_units():
    assert "millimetres" in survey([view(filled(TOTE), factor=1000)], TOTE.declared()).errors[0]


@pytest.mark.parametrize("distance", [0.35, 0.55, 0.8])
def test_an_undeclared_full_tote_is_said_to_hide_its_floor(distance):
    surveyed = survey([view([*TOTE.slabs(), TOTE.load(0.1)], camera(distance))], None)
    assert "floor is hidden" in " ".join(surveyed.warnings + surveyed.errors)
    assert surveyed.errors or surveyed.T_world_grid[2, 3] < 0.01


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    st.builds(
        Tote,
        size=st.tuples(st.floats(0.25, 0.45), st.floats(0.2, 0.3), st.floats(0.06, 0.16)),
        degrees=st.floats(-90, 90),
        wall=st.sampled_from([0.006, 0.003, 0.025]),
        taper=st.sampled_from([0, 7]),
        lip=st.sampled_from([0, 0.015]),
    ),
    st.builds(camera, st.floats(0.85, 0.95), st.floats(0, 25), st.floats(0, 360)),
    st.booleans(),
)
def test_a_found_bin_covers_the_real_walls(tote, T, is_posed):
    seen = view(filled(tote), T)
    surveyed = survey([seen if is_posed else DepthView(seen.depth, seen.intrinsics)], None)
    assert "found a bin" in surveyed.warnings[0] and not surveyed.errors
    assert_fits(surveyed.workspace, tote, None if is_posed else inverse(T @ surveyed.T_world_level))


@pytest.mark.parametrize("is_posed", [True, False])
def test_what_find_gives_declares_the_bin(is_posed):
    seen = view(filled(RAISED))
    seen = seen if is_posed else DepthView(seen.depth, seen.intrinsics)
    surveyed = survey([seen], Workspace.find(seen))
    assert surveyed.warnings == surveyed.errors == []
    assert_fits(surveyed.workspace, RAISED, None if is_posed else inverse(POSE @ surveyed.T_world_level))


def test_several_views_find_one_bin():
    views = [view(filled(TOTE), camera(0.7, 35, azimuth)) for azimuth in (0, 130, 250)]
    assert_fits(survey(views, None).workspace, TOTE)


@pytest.mark.parametrize(("target", "walls"), [((0.22, 0, 0), 3), ((0.22, 0.2, 0), 2)])
def test_a_bin_is_found_from_some_of_its_walls(target, walls):
    tote = Tote((0.7, 0.4, 0.1))
    surveyed = survey([view(filled(tote), camera(0.7, target=target))], Workspace((0.2, 0.05, 0), 0.25))
    assert f"Only {walls} walls" in surveyed.warnings[0]
    assert distance_to(surveyed.workspace.fixtures, np.array([[0.353, 0.1, 0.1], [0.2, 0.203, 0.1]])).max() == 0
    assert distance_to([surveyed.workspace.inside], np.array([[0.34, 0.19, 0.02], [0.0, 0.0, 0.02]])).max() == 0


def test_a_found_bin_keeps_what_was_declared_and_the_smaller_area():
    post, views = Box((0.4, 0, 0.2), (0.05, 0.05, 0.4)), [view(filled(RAISED))]
    for size in (0.2, 0.7):
        workspace = survey(views, Workspace((0.03, 0, 0), size, fixtures=[post], clear_above=0.3)).workspace
        assert post in workspace.fixtures and workspace.clear_above == 0.3
        assert workspace.sides == pytest.approx([0.2, 0.2] if size == 0.2 else [0.464, 0.364], abs=0.015)
        assert workspace.center[2] == pytest.approx(0.06, abs=0.002)
        assert_fits(workspace, RAISED)


def test_of_two_bins_side_by_side_the_one_at_the_workspace_is_found():
    one, other = (Tote((0.22, 0.3, 0.1), (x, 0, 0.006)) for x in (-0.117, 0.117))
    assert_fits(survey([view(one.slabs() + other.slabs())], Workspace((0.1, 0, 0), 0.2)).workspace, other)


def ring(radius, height):
    return [
        slab(turn("z", degrees) @ (radius, 0, height / 2), (0.005, radius / 3.7, height), turn("z", degrees))
        for degrees in range(0, 360, 15)
    ]


NOT_BINS = {
    "a mug": ring(0.045, 0.09),
    "a large bowl": ring(0.14, 0.08),
    "a square plate": Tote((0.24, 0.24, 0.012)).slabs(),
    "a small open box": Tote((0.16, 0.11, 0.07), degrees=25).slabs(),
    "a long open box": Tote((0.35, 0.07, 0.06)).slabs(),
    "a closed box": [slab((0, 0, 0.05), (0.3, 0.22, 0.1), turn("z", 10))],
    "two long boxes": [slab((0, y, 0.04), (0.35, 0.03, 0.08)) for y in (-0.12, 0.12)],
    "three long boxes": TOTE.walls()[:3],
}


@pytest.mark.parametrize("name", NOT_BINS)
def test_things_are_not_bins(name):
    depth, K = render(NOT_BINS[name], POSE)
    assert survey([DepthView(depth, K, POSE)], None).workspace == Workspace()
    assert Workspace.find(DepthView(depth, K)).inside is None


@pytest.mark.parametrize(("number", "z"), [(1, -0.183), (1, -0.22), (1, None), (0, -0.22), (0, None)])
def test_a_real_totes_walls_are_not_in_it(data, number, z):
    folder = data / "depth/arc_tote"
    K, T = (np.loadtxt(folder / f"camera-{number}.{name}.txt") for name in ("intrinsics", "pose"))
    full, empty = (
        cv2.imread(str(folder / f"{name}-{number}.depth.png"), cv2.IMREAD_UNCHANGED) for name in ("input", "background")
    )
    if z is None:
        surveyed = survey([DepthView(full, K, depth_scale=1e-4)], None)
    else:
        surveyed = survey([DepthView(full, K, T, 1e-4)], Workspace((0.9745, 0.1828, z)))
    assert not surveyed.errors
    assert surveyed.workspace.inside.size[2] < 0.15  # The rack around it is higher.

    def in_bin(depth, mask):
        v, u = np.nonzero(mask)
        T_level_camera = inverse(surveyed.T_world_level) @ surveyed.T_world_grid @ surveyed.images[0].T_grid_camera
        points = apply(T_level_camera, (np.linalg.inv(K) @ [u, v, np.ones(len(u))] * depth[v, u] * 1e-4).T)
        return points[distance_to([surveyed.workspace.inside], points) == 0, 2] - surveyed.workspace.center[2]

    is_object = (full > 0) & (empty.astype(int) - full > 150)
    is_object[:, :150] = is_object[:, 480:] = False  # The totes on each side changed too.
    assert len(in_bin(full, is_object)) > 0.7 * is_object.sum()
    top = survey([DepthView(empty, K, None if z is None else T, 1e-4)], surveyed.workspace if z else None).capture().top
    assert ((top.kind == Kind.TARGET) & (top.height * HEIGHT_UNIT > 0.04)).mean() < 0.002  # Slivers of a bowed wall.
