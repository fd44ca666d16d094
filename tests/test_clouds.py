"""Point clouds, against the analytic depth image that they are made from."""

import struct
from pathlib import Path

import numpy as np
import pypcd4
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.scenes import BOX, POSE, SHAPE, K, assert_across, render

from grasp_envs.io.array_files import read_cloud
from grasping import DepthView, InputError, PointCloud
from grasping.cli.common import parse
from grasping.cli.predict_inputs import Inputs, read_views


def back_projected(depth, intrinsics):
    v, u = np.indices(depth.shape)
    return np.dstack([u, v, np.ones(depth.shape)]) @ np.linalg.inv(intrinsics).T * depth[..., None]


def in_world(points, T=POSE):
    return points @ T[:3, :3].T + T[:3, 3]


def voxels(points, side):
    _, voxel, counts = np.unique(np.floor(points / side) @ [1, 1e4, 1e8], return_inverse=True, return_counts=True)
    return np.column_stack([np.bincount(voxel, values) / counts for values in points.T])


def shuffled(points):
    return np.random.default_rng(0).permutation(points)


def depth_at(view, points_world):
    """What the view shows along the ray to each point, and that point's own depth."""
    u, v, z = view.intrinsics @ in_world(points_world, np.linalg.inv(view.T_world_camera)).T
    return view.depth[np.rint(v / z).astype(int), np.rint(u / z).astype(int)], z


DEPTH, LABEL = render()
GRID = back_projected(DEPTH, K).astype(np.float32)
POINTS = GRID.reshape(-1, 3)
WORLD, EYE = in_world(POINTS), POSE[:3, 3]
SMALL = GRID[::3, ::3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: PointCloud(GRID, POSE),
        lambda: PointCloud(shuffled(np.vstack([POINTS, np.zeros((9, 3)), np.full((9, 3), np.nan)])), POSE),
        lambda: PointCloud(POINTS * [1, -1, -1], POSE @ np.diag([1, -1, -1, 1])),
        lambda: PointCloud(WORLD, np.eye(4), viewpoint=EYE),
        lambda: PointCloud(WORLD[(np.abs(WORLD[:, :2] - BOX.at) < 0.13).all(axis=1)], np.eye(4), viewpoint=EYE),
    ],
    ids=["organised", "shuffled", "opengl", "world", "cropped"],
)
def test_a_cloud_gives_the_grasp_of_its_depth_image(policy, gripper, make):
    (expected,), grasps = policy.predict([DepthView(DEPTH, K, POSE)], gripper), policy.predict([make()], gripper)
    assert grasps[0].position == pytest.approx(expected.position, abs=2e-4)
    assert grasps[0].yaw == pytest.approx(expected.yaw)


@pytest.mark.parametrize(
    "thin", [lambda p: voxels(p, 0.005), lambda p: shuffled(p)[:15_000]], ids=["voxels", "at random"]
)
def test_a_thinned_cloud_has_its_true_hole_and_no_false_one(policy, gripper, thin):
    from_hole = np.linalg.norm(WORLD[:, :2] - [-0.1, 0.05], axis=1)
    view = PointCloud(thin(POINTS[from_hole > 0.025]), POSE)
    assert not depth_at(view, WORLD[from_hole < 0.02])[0].any()
    is_open = (from_hole > 0.04) & (np.linalg.norm(WORLD[:, :2] - BOX.at, axis=1) > 0.06)
    shown, true = depth_at(view, WORLD[is_open & (np.abs(WORLD[:, :2]) < 0.16).all(axis=1)])
    assert np.abs(shown - true).max() < 0.001
    assert_across(policy.predict([view], gripper)[0])


def test_a_surface_hides_the_points_behind_it():
    x, y = (each.ravel() for each in np.meshgrid(*[np.arange(-0.1, 0.1, 0.004)] * 2))
    table = np.column_stack([x, y, np.full(len(x), 0.6)])
    lid = table[np.hypot(x, y) < 0.04] - [0, 0, 0.05]
    view = PointCloud(np.vstack([table, lid]))
    shown, true = depth_at(view, (table[np.hypot(x, y) < 0.07] * [0.43, 0.43, 0]) + np.array([0, 0, 0.55]))
    assert np.abs(shown - true).max() < 0.001


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.tuples(*[st.floats(-3, 3)] * 3), st.tuples(*[st.floats(-2, 2)] * 3))
def test_a_cloud_in_any_frame_is_drawn_where_its_points_are(turn, eye):
    points = SMALL.reshape(-1, 3) @ Rotation.from_rotvec(turn).as_matrix().T + eye
    view = PointCloud(points, viewpoint=eye)
    assert not view.is_posed and view.T_world_camera[:3, 3] == pytest.approx(eye)
    np.testing.assert_allclose(*depth_at(view, points), atol=1e-5)


def test_masks_follow_their_points_and_also_cover_missing_ones():
    is_box = LABEL[::3, ::3] == 0
    thinned = shuffled(np.arange(is_box.size))[:9000]
    view = PointCloud(SMALL.reshape(-1, 3)[thinned], POSE, target_mask=is_box.ravel()[thinned])
    marked = in_world(back_projected(view.depth, view.intrinsics)[view.target_mask], view.T_world_camera)
    spacing = 0.006
    assert (np.abs(BOX.local(marked)) < np.array(BOX.size) / 2 + 2 * spacing).all() and len(marked) > 500
    glass = PointCloud(np.where(is_box[..., None], np.nan, SMALL), POSE, obstacle_mask=is_box)
    assert (glass.obstacle_mask == is_box).all() and not glass.depth[is_box].any()


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (SMALL * 1000, "millimetres"),
        (WORLD[::9], "viewpoint="),
        (WORLD[::9] + np.array([0.6, 0, 0]), "viewpoint="),
        (POINTS.T, "Transpose"),
        (np.zeros((500, 3)), "0 valid points"),
        (np.broadcast_to(np.float32(1), (13_000_000, 3)), "the limit is 12,582,912 points"),
    ],
)
def test_a_faulty_cloud_is_refused_with_its_cause(points, cause):
    with pytest.raises(InputError, match=cause):
        PointCloud(points, POSE)


def test_a_cloud_given_as_depth_is_told_where_to_go():
    with pytest.raises(InputError, match=r"PointCloud\(points\)"):
        DepthView(SMALL, K)


def save_cloud(name, grid, viewpoint=(0, 0, 0)):
    points, kind = grid.reshape(-1, 3).astype(np.float32), Path(name).stem
    if name.endswith(".ply"):
        trimesh.PointCloud(points).export(name, encoding=kind)
    elif name.endswith(".pcd"):
        cloud = pypcd4.PointCloud.from_xyz_points(points)
        cloud.metadata.height, cloud.metadata.width = grid.shape[:2]
        cloud.metadata.viewpoint = (*map(float, viewpoint), 1.0, 0.0, 0.0, 0.0)
        cloud.save(name, pypcd4.Encoding(kind))
    elif name.endswith(".npz"):
        np.savez_compressed(name, colors=points * 0, points=points)
    else:
        np.save(name, grid)


FILES = ["ascii.ply", "binary.ply", "ascii.pcd", "binary.pcd", "binary_compressed.pcd", "a.npy", "a.npz"]


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_back_the_depth_image_and_is_refused_when_cut_short(name):
    save_cloud(name, SMALL)
    for flag in ("--cloud", "--depth"):
        (view,) = read_views(parse(Inputs, "predict", [flag, name]))
        np.testing.assert_allclose(view.depth, DEPTH[::3, ::3], atol=1e-5)
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: data.index(b"\n", len(data) // 2) + 1])
    with pytest.raises(InputError, match=f"{name}: it is damaged"):
        read_cloud(Path(name))


def test_a_text_pcd_may_have_tabs_and_trailing_spaces():
    save_cloud("ascii.pcd", SMALL[:2, :2])
    Path("ascii.pcd").write_text(Path("ascii.pcd").read_text().replace(" 0.", "\t0.").replace("\n", " \r\n"))
    np.testing.assert_allclose(read_cloud(Path("ascii.pcd")).points, SMALL[:2, :2], atol=1e-6)


def test_a_pcd_in_millimetres_keeps_its_viewpoint_and_grid(cli, gripper):
    save_cloud("binary.pcd", in_world(GRID) * 1000, EYE * 1000)
    np.savetxt("T.txt", np.eye(4))
    given = "--cloud binary.pcd --pose T.txt --depth_scale 0.001"
    assert read_cloud(Path("binary.pcd")).points.shape == (*SHAPE, 3)
    grasp = cli("predict", given, "--gripper parallel_80 --json result.json").json["grasps"][0]
    assert_across(gripper.grasp(grasp["position"], grasp["yaw"], grasp["width"]))


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian"])
@pytest.mark.parametrize("after", ["face", "range_grid"])
def test_a_ply_file_is_read_as_pcl_writes_it(form, after):
    points = np.random.default_rng(0).uniform(0, 1, (200, 3)).astype("<f4")
    header = f"ply\nformat {form} 1.0\ncomment PCL generated\nobj_info num_cols 20\nelement vertex 200\n"
    header += "".join(f"property float {name}\n" for name in "xyz") + "property uchar red\n"
    if after == "face":
        header += "element face 0\nelement camera 1\nproperty float view_px\nproperty int viewportx\n"
        text, data = "0 20\n", struct.pack("<fi", 0, 20)
    else:
        header += "element range_grid 201\nproperty list uchar int vertex_indices\n"
        text = "0\n" + "".join(f"1 {number}\n" for number in range(200))
        data = b"\0" + b"".join(struct.pack("<Bi", 1, number) for number in range(200))
    if form == "ascii":
        body = ("".join(f"{x} {y} {z} 7\n" for x, y, z in points) + text).encode()
    else:
        body = b"".join(point.tobytes() + b"\7" for point in points) + data
    Path("scan.ply").write_bytes(f"{header}end_header\n".encode() + body)
    np.testing.assert_allclose(read_cloud(Path("scan.ply")).points, points, atol=1e-6)
