"""Loading a gripper from its file: what is worked out, what a description overrides, and what is refused."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pybullet_data
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from support.hands import FINGER, claw, jaws, joint, link, placed, save

from grasp_envs.files import ASSETS
from grasp_envs.grippers.catalog import GripperSet
from grasp_envs.grippers.generator import Design, to_urdf
from grasp_envs.grippers.gripper import built_in_names
from grasp_envs.sim.cube import cube_job, cube_side
from grasp_envs.sim.jobs import run_job
from grasping import Gripper, InputError


def outcome(bullet, gripper, side=None):
    return run_job(bullet, cube_job(gripper, side or cube_side(gripper))).trials[0].outcome


def finger_mesh(path, scale=1.0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    trimesh.creation.box(np.array(FINGER) * scale).export(path, file_type=Path(path).suffix[1:].lower())


@pytest.mark.parametrize("name", built_in_names())
def test_built_in_grippers_lift_a_cube(bullet, name):
    gripper = Gripper.load(name)
    assert outcome(bullet, gripper) == "success"
    assert not gripper.warnings
    if name.startswith("parallel"):
        assert gripper.max_width == pytest.approx(int(name.split("_")[1]) / 1000, abs=0.001)


def test_generated_grippers_vary_and_the_splits_share_none():
    train, test = ([Gripper.load(f"generated_{split}_{i}") for i in range(12)] for split in ("train", "test"))
    assert {gripper.fingers for gripper in train} == {2, 3, 4}
    drives = {(g.mechanism.joints[0].kind, len(g.mechanism.joints) // g.fingers) for g in train + test}
    assert drives == {("prismatic", 1), ("revolute", 1), ("revolute", 2)}
    assert len({gripper.max_width for gripper in train + test}) == 24
    family, rng = GripperSet(["generated_two_finger"], "test"), np.random.default_rng(0)
    assert {(g.fingers, g.name.split("_")[1]) for g in (family.pick(i, rng) for i in range(5))} == {(2, "test")}


@pytest.mark.parametrize(
    ("file", "scale"), [("f.dae", 1), ("f.glb", 1), ("f.STL", 1), ("f.obj", 1000), ("with space.ply", 1)]
)
def test_meshes_load_from_a_renamed_package(file, scale):
    finger_mesh(f"renamed-main/meshes/{file}", scale)
    mesh = f'<mesh filename="package://vendor_hand/meshes/{file}" scale="{f"{1 / scale} " * 3}"/>'
    vendor = '<gazebo><sensor:contact name="pad"><controller:bumper/></sensor:contact></gazebo>'
    gripper = Gripper.load(save(jaws(finger=mesh) + vendor, "renamed-main/urdf/hand.urdf"))
    assert gripper.max_width == pytest.approx(0.07, abs=0.0005)


def test_xacro_loads_with_includes_from_its_own_package():
    space = 'xmlns:xacro="http://ros.org/wiki/xacro"'
    macro = jaws().replace('upper="0.035"', 'upper="${half}"').replace('lower="-0.035"', 'lower="${-half}"')
    Path("copy/urdf").mkdir(parents=True)
    Path("copy/urdf/macro.xacro").write_text(
        f'<robot {space}><xacro:macro name="hand" params="half">{macro}</xacro:macro></robot>'
    )
    Path("copy/urdf/hand.urdf.xacro").write_text(
        f'<robot name="h" {space}><xacro:include filename="$(find vendor)/urdf/macro.xacro"/>'
        '<xacro:hand half="${0.05 / 2}"/></robot>'
    )
    gripper = Gripper.load("copy/urdf/hand.urdf.xacro")
    assert (gripper.name, gripper.max_width) == ("hand", pytest.approx(0.05, abs=0.0005))


def test_a_missing_collision_mesh_is_named_with_the_paths_tried(tmp_path):
    with pytest.raises(InputError, match=rf"gone\.stl is missing\. Tried: .*{tmp_path.name}/meshes/gone\.stl"):
        Gripper.load(save(jaws(finger='<mesh filename="package://vendor/meshes/gone.stl"/>')))


def test_a_missing_visual_mesh_is_only_a_warning():
    gripper = Gripper.load(save(jaws(extra='<visual><geometry><mesh filename="gone.dae"/></geometry></visual>')))
    assert len(gripper.warnings) == 1 and "gone.dae" in gripper.warnings[0]


def test_a_concave_finger_is_split_so_that_its_recess_stays_open():
    parts = [((0.01, 0.02, 0.06), (0.02, 0, 0)), ((0.03, 0.02, 0.01), (0.01, 0, -0.025))]
    outline = np.array([[-5, -30], [25, -30], [25, 30], [15, 30], [15, -20], [-5, -20]]) / 1000
    vertices = [[x, y, z] for y in (-0.01, 0.01) for x, z in outline]
    caps = [[0, 1, 4], [1, 2, 4], [2, 3, 4], [0, 4, 5]]
    sides = [face for i in range(6) for face in ([i, i + 6, (i + 1) % 6], [(i + 1) % 6, i + 6, (i + 1) % 6 + 6])]
    trimesh.Trimesh(vertices, caps + [[c + 6, b + 6, a + 6] for a, b, c in caps] + sides).export("l.stl")
    pieces = Gripper.load(save(jaws(finger='<mesh filename="l.stl"/>'))).mechanism.bodies[1].pieces

    def is_inside(point):
        return any(
            (piece.planes[:, :3] @ np.add(point, (0.005, 0, 0.03)) <= piece.planes[:, 3]).all() for piece in pieces
        )

    assert all(is_inside(centre) for _, centre in parts)
    assert not is_inside((0.009, 0, -0.005))


@pytest.mark.parametrize(
    ("offset", "limits"),
    [(0.0, None), (0.01, (-0.025, 0.01)), (0.0, (0, 0.035))],
    ids=["negative", "offset", "contradicted"],
)
def test_mimic_relations_hold_while_squeezing_an_off_centre_cube(bullet, offset, limits):
    mimic = f'<mimic joint="a" multiplier="-1" offset="{offset}"/>'
    gripper = Gripper.load(save(jaws(mimic=mimic, limits=limits, second_at=-offset)))
    grasp = gripper.grasp((0.012, 0, 0.003), 0, 0.07)
    (trial,) = run_job(bullet, cube_job(gripper, 0.03, 0.3, grasp)).trials
    assert trial.outcome == "success"
    assert trial.frames[-1].joints["a"] == pytest.approx(0.015, abs=0.001)
    assert max(abs(frame.joints["b"] - (offset - frame.joints["a"])) for frame in trial.frames) < 0.001


def test_a_linkage_keeps_its_pads_upright_while_squeezing(bullet):
    gripper = Gripper.load("parallel_140")
    (trial,) = run_job(bullet, cube_job(gripper, 0.04, 0.3, gripper.grasp((0.015, 0, 0.03), 0, 0.1))).trials
    for frame in trial.frames:
        assert max(abs(frame.joints[f"finger_{i}_pad_joint"] + frame.joints["finger_0_joint"]) for i in (0, 1)) < 0.02
    assert trial.outcome == "success"


def test_a_curling_finger_bends_at_both_joints_and_lifts_a_cube(bullet):
    design = Design("curling", 2, 0.1, 0.11, 0.02, 0.01, (0.1, 0.05, 0.05), bend=0.6, curl=0.5)
    Path("curling.urdf").write_text(to_urdf("curling", design))
    gripper = Gripper.load("curling.urdf")
    assert gripper.max_width == pytest.approx(0.1, abs=0.005)
    closed = gripper.joints_at(1.0)
    assert closed["finger_1_pad_joint"] == pytest.approx(0.5 * closed["finger_0_joint"])
    assert outcome(bullet, gripper) == "success"


def test_a_mimic_cycle_is_an_error_naming_the_joints():
    body = jaws(mimic='<mimic joint="a"/>').replace("</joint>", '<mimic joint="b"/></joint>', 1)
    with pytest.raises(InputError, match="cycle: a -> b -> a"):
        Gripper.load(save(body))


@pytest.mark.parametrize("fingers", [2, 3, 4])
def test_a_cad_export_needs_no_settings(cli, fingers):
    ran = cli("gripper check", save(claw(fingers)), "--json result.json")
    assert (ran.json["fingers"], ran.json["lifts_cube"], ran.json["force"]) == (fingers, True, 20)
    assert "20 N per finger" in ran.out
    for i, (opened, closed) in enumerate(ran.json["joints"].values()):
        assert (closed - opened) * (-1) ** i < 0  # A positive turn about +y tips a finger outwards.
    assert np.array(Image.open("hand_check.png")).std() > 20


@pytest.mark.parametrize(
    "turn", [(0, 0, 90), (180, 0, 0), (90, 0, 0), (0, 90, 0), (-90, 0, 90), (0, 0, 45), (30, 0, 0)]
)
def test_any_axes_need_no_settings(bullet, turn):
    gripper = Gripper.load(save(jaws(turn=turn)))
    R_world_palm = (
        gripper.grasp((0, 0, 0), 0, 0.07).T_world_base[:3, :3] @ Rotation.from_euler("xyz", turn, True).as_matrix()
    )
    assert R_world_palm[2, 2] == pytest.approx(-1) and abs(R_world_palm[0, 0]) == pytest.approx(1)
    assert gripper.max_width == pytest.approx(0.07, abs=0.0005)
    assert outcome(bullet, gripper) == "success"


def test_links_without_inertia_get_sensible_masses_and_one_warning(bullet):
    gripper = Gripper.load(save(jaws(inertial="")))
    assert len(gripper.warnings) == 1 and "inertia" in gripper.warnings[0]
    assert gripper.mechanism.bodies[1].mass == pytest.approx(np.prod(FINGER) * 2700)
    assert outcome(bullet, gripper) == "success"


def test_a_40_mm_stroke_lifts_25_mm_but_not_70(bullet):
    gripper = Gripper.load(save(jaws(0.04)))
    assert outcome(bullet, gripper, 0.025) == "success"
    assert outcome(bullet, gripper, 0.07) != "success"
    with pytest.raises(InputError, match="outside"):
        gripper.grasp((0, 0, 0), 0, 0.05)


@pytest.mark.parametrize("width", [0.07, 0.0875, 0.105, 0.1225, 0.139])
def test_a_linkages_width_is_the_real_gap_between_its_pads(width):
    grasp = Gripper.load("parallel_140").grasp((0.1, 0, 0.05), 1.0, width)
    with placed(ASSETS / "grippers/parallel_140.urdf", grasp) as hand:
        assert hand.gap("finger_0", "finger_1") == pytest.approx(width, abs=0.002)
        assert min(hand.distances((2, 2, 0.1), (0, 0, -0.05)).values()) == pytest.approx(0.05, abs=0.001)


def test_an_unclear_hand_gets_a_toml_that_works_once_edited():
    with pytest.raises(InputError, match="cannot infer") as error:
        Gripper.load(save(jaws().replace('lower="0" upper="0.035"', "")))
    draft = str(error.value).split("\n\n")[1]
    assert set(tomllib.loads(draft)["joints"]) == {"a", "b"}
    Path("hand.toml").write_text(draft.replace("a = 0", "a = [0.035, 0]"))
    assert Gripper.load("hand.toml").max_width == pytest.approx(0.07, abs=0.0005)


def test_a_whole_arm_loads_and_says_which_link_it_took(bullet):
    gripper = Gripper.load(Path(pybullet_data.getDataPath(), "franka_panda/panda.urdf"))
    assert "took link 'panda_hand'" in gripper.warnings[0] and "7 joint(s)" in gripper.warnings[0]
    assert gripper.max_width == pytest.approx(0.08, abs=0.003)
    assert outcome(bullet, gripper) == "success"


def test_a_toml_overrides_what_is_inferred():
    save(jaws(), "files/hand.urdf")
    Path("files/mine.toml").write_text(
        'urdf = "hand.urdf"\nforce = 35\nclosing_axis = "+x"\n[joints]\na = [0.02, 0]\nb = 0\n'
    )
    gripper = Gripper.load("files/mine.toml")
    grasp = gripper.grasp((0, 0, 0), 0, gripper.max_width)
    assert (gripper.name, gripper.force, gripper.max_width) == ("mine", 35, pytest.approx(0.02, abs=1e-4))
    assert (grasp.joints, grasp.joints_closed) == ({"a": 0.02, "b": 0}, {"a": 0, "b": 0})
    assert grasp.T_world_base[0, 0] == pytest.approx(1)


def test_one_moving_jaw_closes_against_a_fixed_one(bullet):
    body = jaws().replace('name="b" type="prismatic"', 'name="b" type="fixed"').replace('upper="0.035"', 'upper="0.06"')
    gripper = Gripper.load(save(body))
    assert (gripper.fingers, gripper.max_width) == (2, pytest.approx(0.06, abs=0.0005))
    assert outcome(bullet, gripper) == "success"


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("forse = 3", "unknown key 'forse'"),
        ("force = -1", "force is -1"),
        ('approach_axis = "up"', "approach_axis"),
        ('base_link = "wrist"', "no link 'wrist'"),
        ("[joints]\nc = 0", "names 'c'"),
        ("[joints]\nforce = 3", "move it above"),
        ("format_version = 2", "format version 2"),
        ("force = ", "not valid TOML"),
    ],
)
def test_a_faulty_toml_is_refused_with_its_cause(toml, cause):
    Path("hand.toml").write_text(f"urdf = {json.dumps(str(save(jaws())))}\n{toml}\n")
    with pytest.raises(InputError, match=cause):
        Gripper.load("hand.toml")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("<link", "not well-formed"),
        (link("palm", FINGER), "no link with geometry moves"),
        (jaws() + joint("c", "fixed", "palm", "nowhere"), "'nowhere', which does not exist"),
        (jaws(70, (10, 20, 60)), "metres"),
    ],
    ids=["xml", "rigid", "dangling", "millimetres"],
)
def test_a_faulty_urdf_is_refused_with_its_cause(cli, body, cause):
    ran = cli("gripper check", save(body))
    assert ran.status == 2 and cause in ran.err
