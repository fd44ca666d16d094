"""Hands as their files come: MJCF, xacro with arguments, ROS packages, and links that are only drawn."""

import math
from pathlib import Path

import numpy as np
import pytest
import trimesh
from support.hands import FINGER, jaws, joint, link, save

from grasp_envs.geometry.convex import all_vertices
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.kinematics import read_mechanism
from grasping import Gripper, InputError

PALM = '<geom type="box" size="0.055 0.02 0.02" pos="0 0 -0.02"/>'
SLIDERS = """<body name="one"><joint name="a" type="slide" axis="1 0 0" range="0 0.035"/>
        <geom type="box" size="0.005 0.01 0.03" pos="0.005 0 0.03"/></body>
    <body name="two"><joint name="b" type="slide" axis="1 0 0" range="-0.035 0"/>
        <geom type="box" size="0.005 0.01 0.03" pos="-0.005 0 0.03"/></body>"""
TENDON = '<tendon><fixed name="t" {}><joint joint="a" coef="1"/><joint joint="b" coef="2"/></fixed></tendon>'

BUILT_IN_JAW = Path(__file__).parents[1] / "assets/grippers/parallel_80.urdf"


def mjcf(fingers=SLIDERS, extra="", scene=""):
    pytest.importorskip("mujoco")
    hand = f'<body name="palm" pos="0.3 0 1" euler="90 0 0"><freejoint/>{PALM}{fingers}</body>'
    Path("hand.xml").write_text(f"<mujoco><worldbody>{scene}{hand}</worldbody>{extra}</mujoco>")
    return Path("hand.xml")


def joints_of(path):
    return {each.name: each for each in Urdf.read(path).joints}


def test_an_mjcf_hand_in_a_scene_is_the_same_as_its_urdf():
    scene = '<geom type="plane" size="1 1 1"/><body name="cube"><freejoint/><geom type="box" size=".1 .1 .1"/></body>'
    Path("mine.toml").write_text(f"urdf = '{mjcf(scene=scene)}'")
    ours, theirs = (Gripper.load(path).grasp((0, 0, 0), 0, 0.07) for path in (save(jaws()), "mine.toml"))
    assert theirs.joints == pytest.approx({"a": 0.035, "b": -0.035}, abs=1e-4)
    np.testing.assert_allclose(theirs.T_world_base, ours.T_world_base, atol=1e-6)
    assert {path.name for path in Path().iterdir()} == {"hand.urdf", "hand.xml", "mine.toml"}


@pytest.mark.parametrize(
    ("extra", "factor", "reach"),
    [
        ('<equality><joint joint1="b" joint2="a" polycoef="0 -1 0 0 0"/></equality>', -1, 0.035),
        ('<equality><joint joint1="a" joint2="b" polycoef="0 -0.5 0 0 0"/></equality>', -2, 0.0175),  # b stops it.
        (TENDON.format("") + '<equality><tendon tendon1="t"/></equality>', -0.5, 0.035),
        (TENDON.format('range="-1e-6 1e-6"'), -0.5, 0.035),
        (TENDON.format('stiffness="100"'), -0.5, 0.035),
    ],
    ids=["joint", "a follower's limit", "tendon", "tight tendon", "springy tendon"],
)
def test_couplings_become_mimic_joints(extra, factor, reach):
    joints = joints_of(mjcf(extra=extra))
    assert joints["a"].mimic is None and joints["a"].limits == pytest.approx((0, reach), abs=1e-4)
    assert joints["b"].mimic == ("a", pytest.approx(factor, rel=0.005), pytest.approx(0, abs=1e-5))


def test_a_slack_tendon_or_one_that_only_drives_ties_nothing():
    for extra in (TENDON.format('range="-1 1"'), TENDON.format("") + '<actuator><motor tendon="t"/></actuator>'):
        assert [(j.kind, j.mimic) for j in joints_of(mjcf(extra=extra)).values()] == [("prismatic", None)] * 2


def test_a_curved_coupling_is_right_at_its_ends_and_warns():
    urdf = Urdf.read(mjcf(extra='<equality><joint joint1="b" joint2="a" polycoef="0 0 -20 0 0"/></equality>'))
    assert urdf.joints[1].mimic[1] == pytest.approx(-20 * 0.035, rel=0.005)
    assert "b follows a along a curve" in urdf.warnings[0]


def parallelogram(side, turn):
    """Two bars of 50 mm carry a pad. A spring holds the give in the outer bar against its stop."""
    bar = '<geom type="capsule" size="0.003" fromto="0 0 0 0 0 {}"/>'
    return f"""<frame euler="0 0 {turn}">
        <body name="{side}_inner" pos="0.02 0 0">{bar.format(0.05)}
            <joint name="{side}_inner" axis="0 1 0" stiffness="0.05" springref="150"/>
            <body name="{side}_pad" pos="0 0 0.05"><joint name="{side}_pad" axis="0 1 0"/>
                <geom type="box" size="0.005 0.01 0.02" pos="-0.005 0 0.02"/></body></body>
        <body name="{side}_crank" pos="0.04 0 0">{bar.format(0.02)}
            <joint name="{side}_crank" axis="0 1 0" range="-11 30"/>
            <body name="{side}_rod" pos="0 0 0.02">{bar.format(0.03)}
                <joint name="{side}_give" axis="0 1 0" range="-60 0"/></body></body></frame>"""


def test_a_closed_linkage_keeps_its_pads_parallel():
    loops = "".join(f'<connect body1="{s}_rod" body2="{s}_pad" anchor="0 0 0.03"/>' for s in ("left", "right"))
    extra = f"""<equality>{loops}<joint joint1="left_crank" joint2="right_crank"/></equality>
        <actuator><position joint="right_crank"/></actuator>"""
    gripper = Gripper.load(mjcf(parallelogram("left", 0) + parallelogram("right", 180), extra))
    assert gripper.max_width == pytest.approx(2 * (0.02 + 0.05 * math.sin(math.radians(30)) - 0.01), abs=0.001)
    expected = {f"{side}_{name}": 30 for side in ("left", "right") for name in ("crank", "inner")}
    joints = gripper.grasp((0, 0, 0), 0, gripper.max_width).joints
    in_degrees = {name: math.degrees(value) for name, value in joints.items()}
    assert in_degrees == pytest.approx(expected | {"left_pad": -30, "right_pad": -30}, abs=0.5)


def test_every_shape_lies_where_mujoco_puts_it():
    mujoco = pytest.importorskip("mujoco")
    Path("parts").mkdir()
    trimesh.creation.box((10, 20, 40)).apply_translation((30, 5, 0)).export("parts/block.stl")
    assets = """<compiler meshdir="parts"/><asset><mesh file="block.stl" scale="0.001 -0.002 0.001"/>
        <mesh name="inline" vertex="0 0 0  .01 0 0  0 .02 0  0 0 .03"/></asset>"""
    finger = """<body name="one" pos="0.01 0.02 0" euler="10 20 30">
        <joint name="a" axis="0 1 1" pos="0.01 0 0.02" ref="25"/><joint name="b" type="slide" ref="0.01"/>
        <geom type="mesh" mesh="block" euler="0 40 0"/><geom type="mesh" mesh="inline" pos="0 0.03 0"/></body>"""
    mechanism, _ = read_mechanism(Urdf.read(mjcf(finger, assets)), "palm")
    model = mujoco.MjModel.from_xml_path("hand.xml")
    data = mujoco.MjData(model)
    data.qpos[:] = [0, 0, 0, 1, 0, 0, 0, 0.7, 0.03]
    mujoco.mj_kinematics(model, data)
    for mesh, (piece, _) in enumerate(mechanism.pieces({"a": 0.7, "b": 0.03}, np.eye(4))[1:]):
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        points = points @ data.geom_xmat[mesh + 1].reshape(3, 3).T + data.geom_xpos[mesh + 1]
        np.testing.assert_allclose(np.sort(piece.vertices, axis=0), np.sort(points, axis=0), atol=1e-6)
    assert mesh == 1


def test_a_fault_in_an_mjcf_file_is_named():
    with pytest.raises(InputError, match=r"hand\.xml cannot be compiled as MJCF.*gone\.stl"):
        Gripper.load(mjcf(extra='<asset><mesh file="gone.stl"/></asset>'))


def test_without_mujoco_the_message_says_how_to_install_it(monkeypatch):
    Path("mujoco.py").write_text("raise ImportError")
    Path("hand.xml").write_text("<mujoco/>")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(InputError, match=r"pip install mujoco$"):
        Gripper.load("hand.xml")


def xacro(body, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(f'<robot name="hand" xmlns:xacro="http://www.ros.org/wiki/xacro">{body}</robot>')
    return path


def test_missing_xacro_arguments_are_offered_in_a_description_that_loads_once_filled_in():
    hand = jaws().replace('upper="0.035"', 'upper="${$(arg stroke) - 0.035}"').replace('"a"', '"$(arg prefix)a"')
    xacro(hand, "urdf/fingers.xacro")
    arguments = '<xacro:arg name="prefix"/><xacro:arg name="pads" default="1"/>'
    with pytest.raises(InputError, match=r"needs the xacro argument\(s\) prefix, stroke") as refusal:
        Gripper.load(xacro(arguments + '<xacro:include filename="fingers.xacro"/>', "urdf/h.xacro"))
    offered = str(refusal.value).split("\n\n")[1].replace('prefix = ""', 'prefix = "<R&D>"')
    Path("hand.toml").write_text(offered.replace('stroke = ""', "stroke = 0.06\npads = 2\nstorke = 1"))
    gripper = Gripper.load("hand.toml")
    assert gripper.max_width == pytest.approx(0.06, abs=1e-4) and set(gripper.motion) == {"<R&D>a", "b"}
    assert [warning for warning in gripper.warnings if warning.startswith("[xacro_args]")] == [
        "[xacro_args] gives 'storke', which h.xacro never uses."
    ]


def package(folder, name, finger_length):
    Path(folder, "meshes").mkdir(parents=True)
    Path(folder, "package.xml").write_text(f"<package><name>{name}</name></package>")
    trimesh.creation.box((0.01, 0.02, finger_length)).export(f"{folder}/meshes/finger.stl")


def test_a_mesh_comes_from_the_package_that_ros_would_find(monkeypatch):
    package("src/mine", "mine", 0.04)
    package("src/vendor/stack/a_folder", "fingers", 0.06)
    package("underlay/fingers", "fingers", 0.08)
    path = save(link("tip", '<mesh filename="package://fingers/meshes/finger.stl"/>'), "src/mine/urdf/tip.urdf")
    monkeypatch.setenv("ROS_PACKAGE_PATH", "src:underlay")
    assert np.ptp(all_vertices(Urdf.read(path).pieces("tip", "collision", 1))[:, 2]) == pytest.approx(0.06)
    monkeypatch.delenv("ROS_PACKAGE_PATH")
    with pytest.raises(InputError, match=r"package fingers is elsewhere.*ROS_PACKAGE_PATH"):
        Urdf.read(path).pieces("tip", "collision", 1)


def drawn(name, geometry, at):
    return link(name, geometry, at).replace("collision>", "visual>")


def test_fingers_and_a_wrist_camera_that_are_only_drawn_are_solid_but_a_frames_marker_is_not():
    hand = jaws()
    for name, x in (("one", 0.005), ("two", -0.005)):
        hand = hand.replace(link(name, FINGER, (x, 0, 0.03)), drawn(name, FINGER, (x, 0, 0.03)))
    hand += drawn("camera", (0.09, 0.025, 0.025), (0, 0.05, -0.02)) + joint("c", "fixed", "palm", "camera")
    hand += drawn("tcp", '<sphere radius="0.01"/>', (0, 0, 0.05)) + joint("t", "fixed", "palm", "tcp")
    gripper = Gripper.load(save(hand))
    assert gripper.max_width == pytest.approx(0.07, abs=1e-4)
    palm = all_vertices(gripper.mechanism.bodies[0].pieces)
    assert palm.max(axis=0) == pytest.approx([0.055, 0.0625, 0.0], abs=1e-6)
    assert any("visual geometry: one, two, camera" in warning for warning in gripper.warnings)
    assert any("tcp is left out" in warning for warning in gripper.warnings)


def test_a_plain_urdf_may_name_a_mesh_by_find():
    Path("hand_description/meshes").mkdir(parents=True)
    trimesh.creation.box((0.16, 0.06, 0.07)).export("hand_description/meshes/palm.stl")
    mesh = '<mesh filename="file://$(find hand_description)/meshes/palm.stl"/>'
    Path("hand.urdf").write_text(BUILT_IN_JAW.read_text().replace('<box size="0.16 0.06 0.07" />', mesh))
    assert mesh in Path("hand.urdf").read_text()
    assert Gripper.load("hand.urdf").max_width == pytest.approx(0.08, abs=0.001)


def test_the_older_xacro_that_ros_puts_on_pythonpath_is_not_used(monkeypatch):
    Path("ros/xacro").mkdir(parents=True)
    Path("ros/xacro/__init__.py").write_text("raise ImportError('too old')")
    monkeypatch.setenv("PYTHONPATH", str(Path("ros").resolve()))
    monkeypatch.syspath_prepend(Path("ros").resolve())
    Path("hand.urdf.xacro").write_text(BUILT_IN_JAW.read_text())
    assert Gripper.load("hand.urdf.xacro").fingers == 2
