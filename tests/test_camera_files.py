"""Calibration, poses and masks as other tools save them, and the limits on files."""

import io
import json
import struct
import zipfile
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation
from support.scenes import POSE, SHAPE, K

from grasp_envs.files import read_text
from grasp_envs.io.array_files import read_cloud, read_image, read_mask
from grasp_envs.io.intrinsics import read_camera_info
from grasp_envs.io.poses import read_pose
from grasping import Box, DepthView, InputError, Workspace
from grasping.cli.common import parse
from grasping.cli.predict_inputs import Inputs, read_views, read_workspace

INVERSE = np.linalg.inv(POSE)
R, XYZ = POSE[:3, :3].tolist(), POSE[:3, 3].tolist()
XYZW = Rotation.from_matrix(R).as_quat().tolist()
WXYZ = XYZW[3:] + XYZW[:3]
POSITION, QUATERNION = dict(zip("xyz", XYZ, strict=True)), dict(zip("wxyz", WXYZ, strict=True))
RAW_K, DISTORTION = [[640, 0, 331], [0, 640, 248], [0, 0, 1]], [-0.25, 0.08, 0, 0, 0]
ROS = {
    "image_width": 640,
    "image_height": 480,
    "camera_matrix": {"rows": 3, "cols": 3, "data": np.ravel(RAW_K).tolist()},
    "distortion_model": "plumb_bob",
    "distortion_coefficients": {"rows": 1, "cols": 5, "data": DISTORTION},
    "projection_matrix": {"rows": 3, "cols": 4, "data": [600, 0, 319.5, 0, 0, 600, 239.5, 0, 0, 0, 1, 0]},
}
REALSENSE = {"width": 640.0, "height": 480.0, "ppx": 319.5, "ppy": 239.5, "fx": 600, "fy": 600}
FLAT = np.ones((20, 30))
MARKED = np.zeros((20, 30), bool)
MARKED[5:9, 10:20] = True


def saved(name, content):
    path = Path(name)
    if not isinstance(content, str | bytes):
        content = yaml.safe_dump(content) if path.suffix == ".yaml" else json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def flags(text):
    return parse(Inputs, "predict", text.split())


@pytest.mark.parametrize(
    "name",
    ["T_camera_world", "world2cam", "w2c", "Tcw", "worldToCamera", "cam_T_base", "camera_from_world", "T_base_to_cam"],
)
def test_a_key_or_file_name_that_says_world_to_camera_is_inverted(name):
    np.savetxt(f"{name}.txt", INVERSE)
    for path in (Path(f"{name}.txt"), saved("pose.json", {name: INVERSE.tolist(), "stamp": 1})):
        np.testing.assert_allclose(read_pose(path), POSE, atol=1e-9)


@pytest.mark.parametrize(
    "key",
    "T_world_camera cam2world c2w T_base_cam2 camera_in_base T_cam_to_world pose camera_pose transform matrix".split(),  # noqa: SIM905
)
def test_neutral_keys_and_those_that_say_camera_to_world_are_taken_as_they_are(key):
    np.testing.assert_array_equal(read_pose(saved("camera.json", {key: POSE.tolist()})), POSE)
    if key not in ("transform", "matrix"):
        np.testing.assert_array_equal(read_pose(saved("extrinsics.json", {key: POSE.tolist()})), POSE)


def with_comment(name, comment, matrix):
    np.savetxt(name, matrix, header=comment)
    return Path(name)


@pytest.mark.parametrize(
    ("name", "comment"),
    [
        ("extrinsics.txt", ""),
        ("cam0_extrinsic.csv", ""),
        ("pose.txt", "T_camera_world"),
        ("T.txt", "maps world to camera"),
        ("T.txt", "extrinsic matrix"),
        ("T_world_camera.txt", "T_camera_world"),
    ],
)
def test_a_bare_matrix_whose_direction_is_in_doubt_needs_the_flag(name, comment):
    path = with_comment(name, comment, INVERSE)
    with pytest.raises(InputError, match=r"ambiguous.*--pose_direction"):
        read_pose(path)
    np.testing.assert_allclose(read_pose(path, direction="world_to_camera"), POSE, atol=1e-9)
    np.testing.assert_allclose(read_pose(path, direction="camera_to_world"), INVERSE, atol=1e-9)


@pytest.mark.parametrize("comment", ["T_world_camera", "calibrated on Monday", "camera to base, in metres"])
def test_a_comment_that_raises_no_doubt_changes_nothing(comment):
    np.testing.assert_allclose(read_pose(with_comment("pose.txt", comment, POSE)), POSE)


def test_the_flag_does_not_overrule_a_key():
    with pytest.raises(
        InputError, match="it says that it maps world_to_camera, but --pose_direction is camera_to_world"
    ):
        read_pose(saved("T.json", {"T_camera_world": INVERSE.tolist()}), direction="camera_to_world")


def hand_eye_files(is_on_hand):
    """As three versions of easy_handeye write them, under a name that would be read as the inverse."""
    place = dict(zip("xyz", POSE[:3, 3].tolist(), strict=True))
    turn = dict(zip("xyzw", Rotation.from_matrix(POSE[:3, :3]).as_quat().tolist(), strict=True))
    frames = {"robot_base_frame": "base_link", "robot_effector_frame": "tool0", "tracking_base_frame": "optical"}
    first, flat = frames | {"eye_on_hand": is_on_hand}, place | {f"q{axis}": value for axis, value in turn.items()}
    second = frames | {"calibration_type": "eye_in_hand" if is_on_hand else "eye_on_base"}
    for content in (
        first | {"transformation": flat},
        {"parameters": first, "transformation": flat},
        {"parameters": second, "transform": {"translation": place, "rotation": turn}},
    ):
        Path("robot_to_camera.yaml").write_text(yaml.safe_dump(content))
        yield Path("robot_to_camera.yaml")


def test_what_easy_handeye_says_outranks_the_files_name():
    for path in hand_eye_files(is_on_hand=False):
        np.testing.assert_allclose(read_pose(path), POSE, atol=1e-9)


def test_easy_handeyes_camera_on_the_hand_is_refused_with_what_is_missing():
    for path in hand_eye_files(is_on_hand=True):
        with pytest.raises(InputError, match=r"on the hand, in the frame of tool0.*missing is the pose"):
            read_pose(path)


@pytest.mark.parametrize(("k1", "is_refused"), [(0.08, True), (-0.3, True), (0.0005, False), (0.0, False)])
def test_a_camera_info_whose_p_is_its_k_does_not_say_that_the_image_is_rectified(k1, is_refused):
    path = saved("info.json", {"K": K.tolist(), "P": np.pad(K, ((0, 0), (0, 1))).tolist(), "D": [k1, 0, 0, 0, 0]})
    if is_refused:
        with pytest.raises(InputError, match=r"--raw.*--rectified"):
            read_camera_info(path, SHAPE)
    else:
        np.testing.assert_array_equal(read_camera_info(path, SHAPE).intrinsics, K)


@pytest.mark.parametrize(
    "content",
    [
        *({key: POSE.tolist()} for key in ("extrinsics", "camera_world", "T", "view_matrix", "cam2gripper")),
        {"extrinsics": {"R": R, "t": XYZ}},
        {"Rt": {"rows": 4, "cols": 4, "data": POSE.ravel().tolist()}},
        {"rvec": Rotation.from_matrix(R).as_rotvec().tolist(), "tvec": XYZ},
    ],
)
def test_a_key_that_gives_no_direction_is_refused_unless_the_files_name_does(content):
    with pytest.raises(InputError, match=r"pose\.json.*does not say which way.*T_camera_world"):
        read_pose(saved("pose.json", content))
    np.testing.assert_allclose(read_pose(saved("T_camera_world.json", content)), INVERSE, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.json", {"translation": POSITION, "rotation": QUATERNION}),
        ("p.yaml", {"header": {"frame_id": "base"}, "pose": {"position": POSITION, "orientation": QUATERNION}}),
        ("p.json", {"R": R, "t": [[value] for value in XYZ]}),
        ("p.json", {"R_base2cam": INVERSE[:3, :3].tolist(), "t_base2cam": INVERSE[:3, 3].tolist()}),
        ("p.json", {"position": XYZ, "quat_wxyz": WXYZ}),
        ("p.json", {"T_world_camera": POSE.tolist(), "T_camera_world": INVERSE.tolist()}),
        ("p.yaml", {"parameters": {}, "transformation": POSITION | {f"q{k}": v for k, v in QUATERNION.items()}}),
        ("p.csv", "qw,qx,qy,qz,x,y,z\n" + ",".join(map(str, WXYZ + XYZ))),
    ],
)
def test_a_pose_in_named_parts_is_read(name, content):
    np.testing.assert_allclose(read_pose(saved(name, content)), POSE, atol=1e-9)


def test_a_stamped_transform_maps_its_child_frame_to_its_parent():
    transform = {"transform": {"translation": POSITION, "rotation": QUATERNION}}
    frames = ["panda_link0", "camera_color_optical_frame"]
    for (parent, child), expected in ((frames, POSE), (frames[::-1], INVERSE)):
        path = saved("tf.yaml", {"header": {"frame_id": parent}, "child_frame_id": child, **transform})
        np.testing.assert_allclose(read_pose(path), expected, atol=1e-9)


@pytest.mark.parametrize(("order", "quaternion"), [("xyzw", XYZW), ("wxyz", WXYZ)])
def test_a_bare_quaternion_needs_its_order_stated(order, quaternion):
    seven = saved("p.txt", " ".join(map(str, XYZ + quaternion)))
    for path in (seven, saved("p.json", {"translation": XYZ, "rotation": quaternion})):
        with pytest.raises(InputError, match="--quaternion_order xyzw"):
            read_pose(path)
        np.testing.assert_allclose(read_pose(path, order), POSE, atol=1e-9)
    with pytest.raises(InputError, match="first three must be the translation"):
        read_pose(saved("p.json", quaternion + XYZ), order)


def test_ros_gives_p_for_a_rectified_image_and_k_with_distortion_for_a_raw_one():
    rectified, raw = (read_camera_info(saved("c.yaml", ROS), SHAPE, raw) for raw in (False, True))
    assert (rectified.intrinsics.tolist(), rectified.distortion, rectified.warnings) == (K.tolist(), None, ())
    assert (raw.intrinsics.tolist(), raw.distortion.tolist()) == (RAW_K, DISTORTION)


def test_binning_and_a_region_of_interest_move_the_intrinsics():
    roi = {"x_offset": 100, "y_offset": 40, "width": 400, "height": 320}
    path = saved("c.yaml", ROS | {"binning_x": 2, "binning_y": 2, "roi": roi})
    assert read_camera_info(path, (160, 200)).intrinsics.tolist() == [[300, 0, 109.75], [0, 300, 99.75], [0, 0, 1]]
    with pytest.raises(InputError, match="resolution of 200 × 160"):
        read_camera_info(path, SHAPE)


@pytest.mark.parametrize("suffix", ["xml", "yml", "json", "npz"])
def test_opencvs_files_are_read_and_the_user_must_say_whether_the_image_is_rectified(suffix):
    path = Path(f"c.{suffix}")
    if suffix == "npz":
        np.savez(path, mtx=K, dist=[DISTORTION], rvecs=np.array([None, [1]], object))
    else:
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        for key, value in (("cameraMatrix", K), ("distCoeffs", np.array(DISTORTION)), ("T_camera_world", INVERSE)):
            storage.write(key, value)
        storage.release()
        np.testing.assert_allclose(read_pose(path), POSE, atol=1e-9)
    with pytest.raises(InputError, match=r"--raw.*--rectified"):
        read_camera_info(path, SHAPE)
    rectified = read_camera_info(path, SHAPE, raw=False)
    assert rectified.distortion is None and not rectified.warnings and np.array_equal(rectified.intrinsics, K)
    assert read_camera_info(path, SHAPE, raw=True).distortion.tolist() == DISTORTION


@pytest.mark.parametrize(
    "content",
    [
        REALSENSE,
        {"intrinsics": REALSENSE, "depth_scale": 0.001},
        {"color": REALSENSE | {"width": 1280, "fx": 900}, "depth": REALSENSE},
        {f"rectified.1.{key}": "480" for key in REALSENSE} | {f"rectified.2.{k}": str(v) for k, v in REALSENSE.items()},
        {"width": 640, "height": 480, "intrinsic_matrix": K.T.ravel().tolist()},
        {"header": {}, "k": K.ravel().tolist(), "p": [0] * 12, "d": [], "binning_x": 0, "roi": {"width": 0}},
    ],
)
def test_the_camera_that_fits_the_image_is_found(content):
    np.testing.assert_array_equal(read_camera_info(saved("c.json", content), SHAPE).intrinsics, K)


def test_two_cameras_that_fit_are_not_guessed_between():
    with pytest.raises(InputError, match="2 different cameras"):
        read_camera_info(saved("c.json", {"color": REALSENSE | {"fx": 610}, "depth": REALSENSE}), SHAPE)


def test_the_shared_samples_give_the_same_camera(data):
    for name in ("cv.xml", "cv_camel.yml", "cal.npz", "ros_rect.yaml", "rs_float.json", "rs_viewer.json"):
        np.testing.assert_array_equal(read_camera_info(data / "cases" / name, SHAPE).intrinsics, K)
    assert read_pose(data / "cases/T_camera_world.json")[:3, 3] == pytest.approx([0.03, 0, 0.6])


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *product(["utf-8", "utf-8-sig", "utf-16", "cp1252"], ["1 0 0", "# 45°\n1\xa00", "# ÀÉÎÕÜ àéîõü", "“a” … €"]),
        ("latin-1", 'name = "Größe Ø"'),
        # By their looks, these two are likelier to be in an 8-bit encoding.
        ("utf-8", 'urdf = "©_½.urdf"\nname="½"\n'),
        ("utf-8", '<?xml version="1.0" encoding="ISO-8859-1"?><robot name="é"/>'),
    ],
)
def test_a_short_text_comes_back_as_it_was_saved(encoding, text):
    assert read_text(saved("a.txt", text.replace("\n", "\r\n").encode(encoding)), 1) == text


@pytest.mark.parametrize(
    ("encoding", "comment"), [("gbk", "相机内参"), ("shift_jis", "カメラ、"), ("cp1251", "камера")]
)
def test_a_comment_in_another_encoding_does_no_harm(encoding, comment):
    path = saved("K.txt", f"# {comment}\n600 0 319.5\n0 600 239.5\n0 0 1\n".encode(encoding))
    np.testing.assert_array_equal(read_camera_info(path, SHAPE).intrinsics, K)


def palette_picture():
    picture = Image.fromarray(MARKED.astype(np.uint8))
    picture.putpalette([68, 1, 84, 253, 231, 37])
    return picture


@pytest.mark.parametrize(
    "channels",
    [(0, 0, 0, MARKED), (1, 1, 1, MARKED), (1, MARKED), (MARKED, 0, 0, 1), (MARKED, 1), (0, MARKED, 0), "palette"],
)
def test_alpha_and_palettes_are_honoured_in_files_and_arrays(channels):
    if channels == "palette":
        picture = palette_picture()
    else:
        picture = Image.fromarray(np.dstack([FLAT * each * 255 for each in channels]).astype(np.uint8))
    picture.save("mask.png")
    for mask in (read_mask(Path("mask.png")), np.asarray(picture)):
        view = DepthView(FLAT, K, obstacle_mask=mask)
        assert (view.obstacle_mask == MARKED).all() and view.warnings == []


def test_a_palettes_transparent_entry_is_the_background():
    palette_picture().save("mask.png", transparency=1)
    assert (DepthView(FLAT, K, target_mask=read_mask(Path("mask.png"))).target_mask == ~MARKED).all()


def test_an_empty_or_full_mask_is_a_warning():
    empty, full = DepthView(FLAT, K, target_mask=0 * FLAT, obstacle_mask=FLAT).warnings
    assert "target_mask is empty" in empty and "obstacle_mask is full" in full


def tiff_header(side, bits):
    tags = {256: side, 257: side, 258: bits, 259: 8, 262: 1, 273: 8, 277: 1, 278: side, 279: 1, 339: 3}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


def npy_header(shape, descr="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"shape": shape, "descr": descr, "fortran_order": False})
    return file.getvalue()


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", member)
    return file.getvalue()


def pcd_header(points, count="1 1 1"):
    fields = f"VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT {count}\nWIDTH {points}\nHEIGHT 1\n"
    return f"{fields}POINTS {points}\nDATA binary_compressed\n".encode()


OVERSIZED = {
    "float.tiff": (read_image, tiff_header(12_800, 32)),
    "double.tiff": (read_mask, tiff_header(12_800, 64)),
    "image.npy": (read_image, npy_header((12_800, 12_800))),
    "wide.npy": (read_image, npy_header((100, 100), "V1000000")),
    "cloud.npz": (read_cloud, zipped(npy_header((13_000_000, 3)))),
    "pose.npz": (read_pose, zipped(npy_header((10**6,)) + bytes(4 * 10**6))),
    "cloud.ply": (read_cloud, "ply\nformat ascii 1.0\nelement vertex 13000000\nend_header\n"),
    "cloud.pcd": (read_cloud, pcd_header(13_000_000)),
    "values.pcd": (read_cloud, pcd_header(10, "1 1 900000000")),
    "packed.pcd": (read_cloud, pcd_header(10) + struct.pack("<II", 1, 4 * 10**9)),
    "deep.json": (read_pose, "[" * 90_000 + "]" * 90_000),
    "deep.yaml": (read_pose, "a: " + "[" * 90_000),
    "dots.json": (read_pose, {"a." * 5000: 1}),
    "opencv_lists.yml": (read_pose, "%YAML:1.0\na: " + "[" * 90_000),
    "opencv_dashes.yml": (read_pose, "%YAML:1.0\na: " + "-" * 90_000),
    "opencv_keys.yml": (read_pose, "%YAML:1.0\n" + "a:" * 90_000),
    "opencv.xml": (read_pose, "<opencv_storage>" + "<a>" * 60_000),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_file_past_a_limit_is_refused_from_its_header(name):
    read, content = OVERSIZED[name]
    with pytest.raises(InputError, match=f"{name}.*the limit"):
        read(saved(name, content))


def test_a_tiff_of_doubles_is_still_read():
    cv2.imwrite("depth.tiff", FLAT / 3)
    np.testing.assert_array_equal(read_image(Path("depth.tiff")), FLAT / 3)


def test_too_many_views_are_refused_before_any_is_opened():
    with pytest.raises(InputError, match="1 to 16 files"):
        read_views(flags("--depth" + " absent.png" * 9 + " --cloud" + " absent.ply" * 8))


def test_flags_and_the_calibrations_own_depth_scale_reach_the_view():
    cv2.imwrite("depth.png", np.full(SHAPE, 2400, np.uint16))
    saved("c.json", {"intrinsics": REALSENSE | {"coeffs": DISTORTION}, "depth_scale": 0.00025})
    (view,) = read_views(flags("--depth depth.png --intrinsics c.json --raw --fit_scale"))
    assert view.fit_scale and not view.is_posed and view.depth.max() == pytest.approx(0.6)
    assert view.pixels([0.5, 0, 1])[0] == pytest.approx([319.5 + 300 * (1 - 0.25 / 4 + 0.08 / 16), 239.5])


def test_workspace_flags_build_a_bin_with_fixtures():
    assert read_workspace(flags("--depth depth.png")) is None
    assert read_workspace(flags("--yaw 0")).center == (0, 0, 0)
    given = "--workspace 0.5 0 0.02 --bin 0.4 0.3 0.14 --wall 0.01 --yaw 0.3 --clear_above 0.2"
    boxes = " --fixtures 1 -2 3 0.1 0.2 0.3 0.5 --fixtures 0 0 0 1 1 1 0"
    fixtures = [Box((1, -2, 3), (0.1, 0.2, 0.3), 0.5), Box((0, 0, 0), (1, 1, 1))]
    expected = Workspace.bin((0.5, 0, 0.02), (0.4, 0.3, 0.14), 0.01, 0.3, fixtures=fixtures, clear_above=0.2)
    assert read_workspace(flags(given + boxes)) == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [("--wall 0.01", "needs --bin"), ("--fixtures 1 2 3", "seven"), ("--bin 1 1 1 --workspace_size 1", "leave out")],
)
def test_workspace_flags_that_do_not_fit_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        read_workspace(flags(given))


def test_kalibr_s_file_gives_the_camera_of_the_image_s_resolution():
    lens = {"distortion_model": "radtan", "distortion_coeffs": DISTORTION[:4], "camera_model": "pinhole"}
    cameras = {
        "cam0": lens | {"intrinsics": [900, 901, 640, 360], "resolution": [1280, 720], "rostopic": "/colour"},
        "cam1": lens | {"intrinsics": [640, 640, 331, 248], "resolution": [640, 480], "T_cn_cnm1": POSE.tolist()},
    }
    cameras["cam0"]["distortion_coeffs"] = [0.1, 0, 0, 0]
    info = read_camera_info(saved("camchain.yaml", cameras), SHAPE, raw=True)
    assert info.intrinsics.tolist() == RAW_K and info.distortion.tolist() == DISTORTION[:4]
    cameras["cam1"] |= {"camera_model": "omni", "intrinsics": [1.1, 640, 640, 331, 248]}
    with pytest.raises(InputError, match="omni, but only pinhole"):
        read_camera_info(saved("camchain.yaml", cameras), SHAPE, raw=True)


def test_negative_focal_lengths_are_refused_with_a_remedy_that_gives_the_same_rays():
    mirrored, T_world_sensor = K * [[-1, 1, 1], [1, -1, 1], [1, 1, 1]], POSE @ np.diag([-1, -1, 1, 1])
    with pytest.raises(InputError, match=r"negative.*T_world_camera @ diag\(-1, -1, 1, 1\)"):
        DepthView(np.ones(SHAPE), mirrored, T_world_sensor)
    point = np.array([0.05, -0.03, 0.02])
    u, v, z = mirrored @ (np.linalg.inv(T_world_sensor) @ [*point, 1])[:3]
    mended = DepthView(np.ones(SHAPE), K, T_world_sensor @ np.diag([-1, -1, 1, 1]))
    assert mended.pixels(point[None])[0] == pytest.approx((u / z, v / z))
