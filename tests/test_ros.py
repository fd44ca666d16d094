"""ROS's messages, bags and node, and other projects' formats."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation
from support.processes import ISOLATED, can_isolate
from support.scenes import BOX, POSE, K, camera, render

from grasp_envs.geometry.transforms import pose
from grasping import DepthView, Gripper, InputError, Workspace
from grasping.formats import to_graspnet, to_moveit
from grasping.ros.messages import depth_of
from grasping.ros.service import Parameters

# The fields of these two types of moveit_msgs, which rosbags does not know.
MOVEIT = {
    "GripperTranslation": "geometry_msgs/Vector3Stamped direction; float32 desired_distance; float32 min_distance",
    "Grasp": "string id; trajectory_msgs/JointTrajectory pre_grasp_posture; "
    "trajectory_msgs/JointTrajectory grasp_posture; geometry_msgs/PoseStamped grasp_pose; float64 grasp_quality; "
    "GripperTranslation pre_grasp_approach; GripperTranslation post_grasp_retreat; "
    "GripperTranslation post_place_retreat; float32 max_contact_force; string[] allowed_touch_objects",
}


def types_of(store):
    types = get_typestore(store)
    for name, fields in MOVEIT.items():
        types.register(get_types_from_msg(fields.replace("; ", "\n"), f"moveit_msgs/msg/{name}"))
    if store == Stores.ROS1_NOETIC:
        for kind in ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"):
            types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", kind))
    return types


def built(types, kind, values):
    """The message of that type, with zeros for what is not given. An unknown field raises."""
    fields = dict(types.fielddefs[kind][1])
    assert values.keys() <= fields.keys()

    def value(node, given):
        shape, detail = node
        if shape.name == "BASE":
            return given if given is not None else "" if detail[0] == "string" else 0
        if shape.name == "NAME":
            return built(types, detail, given or {})
        element, count = detail
        if element[0].name == "BASE" and element[1][0] != "string":
            return np.array(np.zeros(count) if given is None else given, element[1][0])
        return [value(element, each) for each in given or ()]

    return types.types[kind](**{name: value(node, values.get(name)) for name, node in fields.items()})


def stamped(parent, child, T, seconds=0):
    turn = dict(zip("xyzw", Rotation.from_matrix(T[:3, :3]).as_quat(), strict=True))
    transform = {"rotation": turn, "translation": dict(zip("xyz", T[:3, 3], strict=True))}
    return {"header": header(parent, seconds), "child_frame_id": child, "transform": transform}


def header(frame, seconds):
    return {"frame_id": frame, "stamp": {"sec": seconds}}


def write_bag(path, topic="/cam/depth", **info_changes):
    """The camera rides on an arm. It sees the box at 10 s, and a bare table from elsewhere at 12 s."""
    is_first = path.endswith(".bag")
    types, T_wrist_camera = types_of(Stores.ROS1_NOETIC if is_first else Stores.LATEST), pose(translation=(0, 0.1, 0))
    info = {"header": header("camera", 10), "width": 640, "height": 480, "K" if is_first else "k": K.ravel()}
    rows = [("/cam/camera_info", "sensor_msgs/msg/CameraInfo", 10, info | info_changes)]
    rows += [("/tf_static", "tf2_msgs/msg/TFMessage", 10, {"transforms": [stamped("wrist", "camera", T_wrist_camera)]})]
    for seconds, boxes, T in ((10, [BOX], POSE), (12, [], camera((0.1, 0.1, 0.5)))):
        depth, size = render(boxes, T)[0], {"header": header("camera", seconds), "width": 640, "height": 480}
        image = {"encoding": "16UC1", "step": 1280, "data": np.rint(depth * 1000).astype("<u2").view("u1").ravel()}
        v, u = np.indices(depth.shape)
        points = np.dstack([u * 0, (u - K[0, 2]) / K[0, 0] * depth, (v - K[1, 2]) / K[1, 1] * depth, depth])
        fields = [{"name": name, "offset": 4 * i, "datatype": 7, "count": 1} for i, name in enumerate("ixyz")]
        cloud = {
            "fields": fields,
            "point_step": 16,
            "row_step": 16 * 640,
            "data": points.astype("<f4").view("u1").ravel(),
        }
        moved = stamped("/base", "wrist", T @ np.linalg.inv(T_wrist_camera), seconds)
        rows += [(topic, "sensor_msgs/msg/Image", seconds, size | image)]
        rows += [("/cam/points", "sensor_msgs/msg/PointCloud2", seconds, size | cloud)]
        rows += [("/tf", "tf2_msgs/msg/TFMessage", seconds, {"transforms": [moved]})]
    write_rows(path, types, rows)


def write_rows(path, types, rows):
    """Each row has a topic, a type, the seconds, and the fields. Any further bytes are appended to the message."""
    is_first = path.endswith(".bag")
    with rosbag1.Writer(path) if is_first else rosbag2.Writer(path, version=9) as bag:
        topics = {
            (topic, kind): bag.add_connection(topic, kind, typestore=types)
            for topic, kind in dict.fromkeys(r[:2] for r in rows)
        }
        for topic, kind, seconds, values, *more in rows:
            data = (types.serialize_ros1 if is_first else types.serialize_cdr)(built(types, kind, values), kind)
            bag.write(topics[topic, kind], seconds * 10**9, b"".join([data, *more]))


@pytest.mark.parametrize("path", ["first.bag", "second"])
def test_predict_reads_an_image_or_a_cloud_from_a_bag_and_places_it_by_tf(cli, path):
    write_bag(path)
    command = f"predict --bag {path} --gripper parallel_80 --json result.json --world_frame"
    for topic in ("", "--topic cam/points"):
        result = cli(f"{command} base --bag_time 1 --formats moveit graspnet {topic}").json
        assert BOX.is_under(result["grasps"][0]["position"]) and len(result["graspnet"][0]) == 17
    assert result["moveit"][0]["grasp_pose"]["header"] == {"frame_id": "base"}
    assert "empty" in cli(f"{command} base").json["reason"]
    assert "frames are: base, camera, wrist" in cli(f"{command} map").err
    assert "one of: /cam/depth, /cam/points" in cli(f"{command} base --topic /rgb").err


def test_a_topics_name_says_whether_its_image_is_rectified(cli):
    """The image has no distortion, so the result changes if it is taken to be raw."""
    lens = {"d": [0.1, 0, 0, 0, 0], "p": np.pad(K, ((0, 0), (0, 1))).ravel(), "distortion_model": "plumb_bob"}
    for name in ("depth", "image_raw", "image_rect", "image_rect_raw"):
        write_bag(name, f"/cam/{name}", **lens)

    def result(words):
        ran = cli(f"predict --gripper parallel_80 --json result.json --bag_time 1 --bag {words}")
        return ran.err if ran.status else ran.json["grasps"]

    assert "--raw" in result("depth") and "--rectified" in result("depth")
    assert (
        result("image_rect")
        == result("image_rect_raw")
        == result("depth --rectified")
        == result("image_raw --rectified")
    )
    assert result("image_raw") == result("depth --raw") != result("image_rect")


def test_a_camera_info_of_another_frame_is_refused(cli):
    write_bag("other", header=header("colour_camera", 10))
    ran = cli("predict --bag other --gripper parallel_80")
    assert ran.status == 2 and "frame_id is 'camera', but the CameraInfo's is 'colour_camera'" in ran.err


def image_fields(values, frame, encoding="mono16"):
    data = np.rint(values).astype("<u2").view("u1").ravel()
    return {"header": header(frame, 10), "width": 640, "height": 480, "encoding": encoding, "step": 1280, "data": data}


@pytest.mark.parametrize("encoding", ["mono16", "16UC1"])
def test_a_cloud_in_the_world_frame_is_read_beside_infrared_and_both_kinds_of_tf(cli, encoding):
    rows, columns = np.indices((480, 640))
    points = np.dstack([columns, rows, np.ones(rows.shape)]) @ np.linalg.inv(K).T * render()[0][..., None]
    cloud = {"header": header("base", 10), "width": 640, "height": 480, "point_step": 12, "row_step": 12 * 640}
    cloud["fields"] = [{"name": name, "offset": 4 * i, "datatype": 7, "count": 1} for i, name in enumerate("xyz")]
    cloud["data"] = (points @ POSE[:3, :3].T + POSE[:3, 3]).astype("<f4").view("u1").ravel()
    mixed = [
        ("/cam/ir/image_raw", "sensor_msgs/msg/Image", 10, image_fields(rows, "camera", encoding)),
        ("/cam/points", "sensor_msgs/msg/PointCloud2", 10, cloud),
        ("/tf", "tf2_msgs/msg/TFMessage", 10, {"transforms": [stamped("base", "mast", np.eye(4), 10)]}),
        ("/tf", "tf/msg/tfMessage", 10, {"transforms": [stamped("mast", "camera", POSE, 10)]}),
    ]
    write_rows("mixed.bag", types_of(Stores.ROS1_NOETIC), mixed)
    command = "predict --bag mixed.bag --world_frame base --gripper parallel_80 --json result.json"
    assert "camera_frame" in cli(command).err
    for flags in ("--camera_frame camera", "--viewpoint {:f} {:f} {:f}".format(*POSE[:3, 3])):
        assert BOX.is_under(cli(command, flags).json["grasps"][0]["position"])


@pytest.mark.parametrize(("unit", "appended"), [(0.001, b""), (0.0001, np.float32(0.0001).tobytes())])
def test_a_recording_of_the_realsense_viewer_is_read_in_its_own_units(cli, unit, appended):
    sensor = "/device_0/sensor_0"
    info = {"width": 640, "height": 480, "K": K.ravel(), "D": [0] * 5, "distortion_model": "Brown Conrady"}
    recorded = [
        (f"{sensor}/option/Depth_Units/value", "std_msgs/msg/Float32", 1, {"data": unit}),
        (f"{sensor}/Depth_0/info/camera_info", "sensor_msgs/msg/CameraInfo", 1, info | {"header": header("0", 0)}),
        (f"{sensor}/Depth_0/image/data", "sensor_msgs/msg/Image", 10, image_fields(render()[0] / unit, "1"), appended),
        (f"{sensor}/Infrared_1/image/data", "sensor_msgs/msg/Image", 10, image_fields(render()[0], "1"), appended),
    ]
    write_rows("viewer.bag", types_of(Stores.ROS1_NOETIC), recorded)
    np.savetxt("T.txt", POSE)
    result = cli("predict --bag viewer.bag --pose T.txt --gripper parallel_80 --json result.json").json
    assert BOX.is_under(result["grasps"][0]["position"]) and not result["warnings"]


def test_a_damaged_bag_is_refused(cli):
    Path("cut.bag").write_bytes(b"#ROSBAG V2.0\n\x00")
    ran = cli("predict --bag cut.bag --gripper parallel_80")
    assert ran.status == 2 and "cut.bag" in ran.err and "not a ROS bag" in ran.err


def test_an_image_may_have_padded_rows_and_either_byte_order():
    data = np.array([[1, 2, 9], [3, 500, 9]], ">u2").tobytes()
    image = SimpleNamespace(encoding="16UC1", width=2, height=2, step=6, is_bigendian=1, data=data)
    assert depth_of(image).tolist() == [[1, 2], [3, 500]]
    for change, cause in (({"encoding": "rgb8"}, "rgb8"), ({"height": 3}, "too few")):
        with pytest.raises(InputError, match=cause):
            depth_of(SimpleNamespace(**vars(image) | change))


@pytest.fixture
def slanted(gripper):
    """It comes in along (0.6, 0, -0.8), and closes along y."""
    return gripper.grasp((0.5, 0.1, 0.2), np.pi / 2, 0.06, 0.9, approach=(0.6, 0, -0.8))


def test_moveits_fields_make_its_message(slanted):
    types, kind = types_of(Stores.LATEST), "moveit_msgs/msg/Grasp"
    (fields,) = to_moveit([slanted], "base")
    assert list(fields) == [name for name, _ in types.fielddefs[kind][1]]
    message = types.deserialize_cdr(types.serialize_cdr(built(types, kind, fields), kind), kind)
    place, approach = message.grasp_pose.pose.position, message.pre_grasp_approach
    way = np.array([approach.direction.vector.x, approach.direction.vector.y, approach.direction.vector.z])
    assert [place.x, place.y, place.z] - approach.desired_distance * way == pytest.approx(
        slanted.T_world_pregrasp[:3, 3]
    )
    assert message.post_grasp_retreat.direction.vector.z == pytest.approx(0.8) and message.grasp_quality == 0.9
    posture = message.grasp_posture
    assert dict(zip(posture.joint_names, posture.points[0].positions, strict=True)) == slanted.joints_closed


def test_graspnets_fingertips_are_ours(slanted, gripper):
    """It draws them at x = depth and y = ± width / 2 of its grasp's frame."""
    ((score, width, _, depth, *rest, object_id),) = to_graspnet([slanted], gripper, pose(translation=(0, 0, 1)))
    rotation, centre = np.reshape(rest[:9], (3, 3)), rest[9:]
    tips = np.array([[depth, width / 2, 0], [depth, -width / 2, 0]]) @ rotation.T + centre
    np.testing.assert_allclose(tips, [[0.5, 0.13, 1.2], [0.5, 0.07, 1.2]], atol=1e-9)
    assert (score, object_id, np.linalg.det(rotation), *rotation[:, 0]) == pytest.approx((0.9, -1, 1, 0.6, 0, -0.8))
    with pytest.raises(InputError, match="two fingers"):
        to_graspnet([(cup := Gripper.load("suction_30")).grasp((0, 0, 0), 0, 0.03)], cup)


def test_the_node_takes_a_saved_workspace():
    saved = Workspace.from_empty(DepthView(render([])[0], K, POSE))
    saved.save("table.npz")
    assert Parameters(workspace_file="table.npz", bin=(0.4, 0.3, 0.1)).to_workspace() == saved
    assert Parameters(workspace_file="table.npz", clear_above=0.2).to_workspace().clear_above == 0.2


@pytest.mark.skipif(
    not os.environ.get("CI") and not (find_spec("rclpy") and can_isolate()),
    reason="needs rclpy, `ip`, and the right to make a network namespace",
)
def test_the_node_answers_its_service_and_shows_markers(tmp_path):
    paths = [Path(__file__).parent, Path(__file__).parents[1] / "deploy/ros2/grasping_ros", *sys.path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "ROS_HOME": str(tmp_path)}
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    subprocess.run([*ISOLATED, sys.executable, "-m", "support.ros_node"], env=environment, check=True, timeout=300)
    results = json.loads(Path("node.json").read_text())
    silent, unplaced, (success, text), (_, with_other_hand), unplaced_cloud, (_, from_cloud) = results["answers"]
    assert not silent[0] and "no message" in silent[1] and unplaced == [False, "elsewhere does not exist"]
    grasps = json.loads(text)["grasps"]
    assert success and len(grasps) == 2 and BOX.is_under(grasps[0]["position"])
    cleared, best, _ = results["markers"]
    assert results["namespaced_bin"] == [0.4, 0.3, 0.14]  # From config/tote.yaml.
    assert not cleared and np.mean(best, axis=0)[:2] == pytest.approx(grasps[0]["position"][:2], abs=1e-3)
    assert results["arrived"] == [True] * 9  # Eight single reliable frames, and a best-effort stream.
    hand, yaw, missing, fraction, degrees = results["changed"]
    assert hand is yaw is True and "unknown gripper" in missing and "top_k" in fraction and "max_tilt" in degrees
    assert json.loads(with_other_hand)["grasps"][0]["gripper"] == "parallel_140"
    assert not unplaced_cloud[0] and "camera_frame" in unplaced_cloud[1]
    assert BOX.is_under(json.loads(from_cloud)["grasps"][0]["position"])
