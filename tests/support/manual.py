"""What the manual's examples take for granted: a user's files, and a robot cell with a camera and an arm.

One camera looks down at (0.5, 0, 0). It sees either one box on the table, or three boxes in a tote.
"""

import json
import shutil
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pybullet_data
import trimesh
import yaml
from PIL import Image
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation

from grasping import DepthView, Workspace
from support import totes
from support.robots import Driver, PerfectRobot, bundled
from support.scenes import Box, assert_across

ROOT = Path(__file__).parents[2]
K = totes.K
ROWS, COLUMNS = totes.SHAPE
T_WORLD_CAMERA = totes.camera(distance=0.7, tilt=5, azimuth=20, target=(0.5, 0, 0))
TOTE = totes.Tote(size=(0.4, 0.3, 0.14), centre=(0.5, 0, 0.02))
# Each box is too long for the hand's stroke of 80 mm, so that only a grasp across it holds.
ON_TABLE = Box((0.03, 0.09, 0.04), at=(0.55, -0.03), degrees=30)
IN_TOTE = (
    Box((0.03, 0.09, 0.04), at=(0.42, 0.03), degrees=80, lift=0.02),
    Box((0.04, 0.09, 0.05), at=(0.51, -0.03), degrees=0, lift=0.02),
    Box((0.03, 0.09, 0.04), at=(0.59, 0.03), degrees=110, lift=0.02),
)
WANTED = IN_TOTE[0]  # The box that the detector marks.
MESHES = {"bar": (20, 30, 70), "block": (30, 40, 50)}  # [mm] The sides of the user's own objects.
LENS = {"k1": 0.1, "k2": -0.05, "p1": 0.002, "p2": -0.001, "k3": 0.01}
# An example with a pose and no workspace looks at its origin. Its poses are in this frame, which lies under the camera.
T_WORLD_TABLE = trimesh.transformations.translation_matrix((0.5, 0, 0))
T_TABLE_CAMERA = np.linalg.inv(T_WORLD_TABLE) @ T_WORLD_CAMERA

_MOST_MOTIONS = 10  # A loop that goes on for longer will never end.
_MJCF = """<mujoco><worldbody><body name="palm"><geom type="box" size="0.06 0.02 0.02" pos="0 0 -0.02"/>
    <body name="left"><joint name="left" type="slide" axis="1 0 0" range="0 0.04"/>
        <geom type="box" size="0.005 0.01 0.03" pos="0.005 0 0.03"/></body>
    <body name="right"><joint name="right" type="slide" axis="-1 0 0" range="0 0.04"/>
        <geom type="box" size="0.005 0.01 0.03" pos="-0.005 0 0.03"/></body>
</body></worldbody></mujoco>"""


def assert_holds(grasp, box, T_world_frame=None):
    """The grasp, an object or its JSON, lies across the box. The fingers of hand.urdf close along its base's x axis."""
    fields = grasp if isinstance(grasp, dict) else grasp.to_dict()
    T = np.eye(4) if T_world_frame is None else T_world_frame
    x, y, z, _ = T @ [*fields["position"], 1]
    closing = (T @ fields["T_world_base"])[:3, 0]
    yaw = np.arctan2(closing[1], closing[0])
    assert_across(SimpleNamespace(position=np.array([x, y, z - box.lift]), yaw=yaw, width=fields["width"]), box)


class Cell:
    """The camera, the arm and the detector in one. A grasp must lie across a box, which it then takes away."""

    def __init__(self, boxes, tote=None):
        self.boxes, self.tote = list(boxes), tote
        self.motions, self.asked = [], []

    def _render(self, boxes):
        return _render(tuple(boxes), self.tote)

    def depth(self):
        """In millimetres, as cameras give it."""
        return np.rint(1000 * self._render(self.boxes)).astype(np.uint16)

    def view(self):
        return DepthView(self.depth(), K, T_WORLD_CAMERA)

    def points(self):
        """In the camera's frame."""
        rows, columns = np.indices(totes.SHAPE)
        rays = np.dstack([columns, rows, np.ones(totes.SHAPE)]) @ np.linalg.inv(K).T
        return (rays * self._render(self.boxes)[..., None]).reshape(-1, 3)

    def mask(self):
        return self._render(self.boxes) < self._render([box for box in self.boxes if box != WANTED])

    def can_reach(self, action):
        self.asked.append(action)
        return True

    def run(self, action):
        self.motions.append(action)
        assert len(self.motions) <= _MOST_MOTIONS
        under = [box for box in self.boxes if box.is_under(action.position)]
        assert under, f"no box lies at {action.position}"
        assert_holds(action, under[0])
        self.boxes.remove(under[0])
        return True

    grasp = run

    def push(self, action):
        raise AssertionError("every box lies free, so none needs a push")


@cache
def _render(boxes, tote):
    slabs = [totes.slab(box.centre, box.size, box.rotation) for box in boxes]
    return totes.render(slabs + (tote.slabs() if tote else []), T_WORLD_CAMERA)[0]


def stand_ins(policy, gripper):
    """The variables that an example may use without defining them."""
    table, tote = Cell([ON_TABLE]), Cell(IN_TOTE, TOTE)

    def capture():
        table.boxes = [ON_TABLE]  # Someone puts the box back.
        return [table.view()]

    return {
        "policy": policy,
        "gripper": gripper,
        "K": K,
        "intrinsics": K,
        "T_world_camera": T_WORLD_CAMERA,
        "T_world_cloud": T_TABLE_CAMERA,
        **LENS,
        # The table.
        "depth": table.depth(),
        "points": table.points(),
        "points_world": np.array([ON_TABLE.centre, (0.3, 0.1, 0)]),
        "capture": capture,
        "execute": table.run,
        # The tote.
        "tote": TOTE.declared(clear_above=0.14),
        "view": tote.view(),
        "views": [tote.view()],
        "camera": tote,
        "empty_camera": Cell([], TOTE),
        "arm": tote,
        "detector": tote,
        # The arm.
        "robot": PerfectRobot(tote),
        "driver": Driver(tote),
        "destination": Workspace.bin((0, 0.5, 0), (0.4, 0.3, 0.14)),
    }


def write_files(folder):
    """The files that an example may name without making them."""
    _write_camera_files(folder)
    _write_bag(folder / "recording")
    _write_grippers(folder)
    for name, scale in (("my_meshes", 0.001), ("parts", 1)):
        (folder / name).mkdir()
        for mesh, sides in MESHES.items():
            trimesh.creation.box(np.multiply(sides, scale)).export(folder / name / f"{mesh}.stl")
    _write_runs(folder / "exp")
    toy = (ROOT / "tests/support/toy_model.py").read_text()
    (folder / "my_model.py").write_text(f"{toy}\n\nclass Idea(Toy):\n    architecture = 'idea-1'\n")


def _write_runs(folder):
    """Stored runs cost no training. As after `make train`, `demo` holds no cups, and its network can be exported."""
    first, second = (ROOT / "tests/stored" / release / "run" for release in ("release_1", "release_2"))
    shutil.copytree(first, folder / "demo")
    shutil.copytree(second, folder / "other")
    for name in ("demo", "mine"):
        shutil.copytree(second / "models", folder / name / "models", dirs_exist_ok=True)


def _write_camera_files(folder):
    table = Cell([ON_TABLE])
    Image.fromarray(table.depth()).save(folder / "depth.png")
    Image.fromarray(Cell([], TOTE).depth()).save(folder / "empty.png")
    Image.fromarray(Cell(IN_TOTE, TOTE).depth()).save(folder / "full.png")
    Workspace.from_empty(Cell([], TOTE).view()).save(folder / "tote.npz")
    Image.new("RGB", (COLUMNS, ROWS), "tan").save(folder / "rgb.png")
    np.savetxt(folder / "K.txt", K)
    np.savetxt(folder / "T.txt", T_WORLD_CAMERA)
    (folder / "T_world_camera.json").write_text(json.dumps(T_TABLE_CAMERA.tolist()))
    matrix = {"rows": 3, "cols": 3, "data": K.ravel().tolist()}
    info = {"image_width": COLUMNS, "image_height": ROWS, "camera_matrix": matrix}
    (folder / "camera_info.yaml").write_text(yaml.safe_dump(info))
    header = (
        f"VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH {COLUMNS}\nHEIGHT {ROWS}\n"
        f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS {ROWS * COLUMNS}\nDATA binary\n"
    )
    (folder / "scene.pcd").write_bytes(header.encode() + table.points().astype("<f4").tobytes())


def _write_bag(path):
    """A ROS 2 bag of the table's depth image, its intrinsics, and the camera's pose in base_link."""
    store = get_typestore(Stores.LATEST)

    def message(kind, *values):
        return store.types[kind.replace("/", "/msg/")](*values)

    def header(frame):
        return message("std_msgs/Header", message("builtin_interfaces/Time", 1, 0), frame)

    pixels = Cell([ON_TABLE]).depth().view(np.uint8).ravel()
    image = message("sensor_msgs/Image", header("camera"), ROWS, COLUMNS, "16UC1", 0, 2 * COLUMNS, pixels)
    lens = ("plumb_bob", np.zeros(5), K.ravel(), np.eye(3).ravel(), np.c_[K, np.zeros(3)].ravel())
    whole_image = message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    info = message("sensor_msgs/CameraInfo", header("camera"), ROWS, COLUMNS, *lens, 0, 0, whole_image)
    translation = message("geometry_msgs/Vector3", *T_WORLD_CAMERA[:3, 3])
    rotation = message("geometry_msgs/Quaternion", *Rotation.from_matrix(T_WORLD_CAMERA[:3, :3]).as_quat())
    transform = message("geometry_msgs/Transform", translation, rotation)
    tf = message(
        "tf2_msgs/TFMessage", [message("geometry_msgs/TransformStamped", header("base_link"), "camera", transform)]
    )
    with Writer(path, version=9) as bag:
        for topic, each in {"/camera/depth": image, "/camera/camera_info": info, "/tf_static": tf}.items():
            connection = bag.add_connection(topic, each.__msgtype__, typestore=store)
            bag.write(connection, 10**9, store.serialize_cdr(each, each.__msgtype__))


def _write_grippers(folder):
    hand = (ROOT / "assets/grippers/parallel_80.urdf").read_text()
    (folder / "hand.urdf").write_text(hand)
    (folder / "hand.xml").write_text(_MJCF)
    head = '<robot name="hand" xmlns:xacro="http://www.ros.org/wiki/xacro"><xacro:if value="$(arg use_camera)"/>'
    body = hand.partition("\n")[2].replace('"finger_', '"$(arg prefix)finger_')
    (folder / "hand.urdf.xacro").write_text(head + body)
    cup = (ROOT / "assets/grippers/suction_30.urdf").read_text()
    (folder / "tool.urdf").write_text(cup.replace('radius="0.015"', 'radius="0.0125"'))
    panda = Path(pybullet_data.getDataPath(), "franka_panda")
    (folder / "panda.urdf").write_text((panda / "panda.urdf").read_text().replace("package://", f"{panda}/"))
    xarm = bundled("xarm").with_name("xarm6_robot.urdf")
    arm = xarm.read_text().replace("package://", f"{xarm.parent}/").replace('"link6"', '"tool0"')
    (folder / "arm.urdf").write_text(arm)
