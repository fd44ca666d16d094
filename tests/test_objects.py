"""A user's meshes and URDF files as objects, and the cache of their convex pieces."""

import os
import struct
import sys
from pathlib import Path

import numpy as np
import pybullet_data
import pytest
import trimesh
import vhacdx
from scipy.spatial.transform import Rotation
from support.hands import INERTIAL, joint, link, save

from grasp_envs.files import cache_folder
from grasp_envs.geometry.convex import all_vertices, ellipsoid
from grasp_envs.geometry.transforms import apply, from_quaternion, pose
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.folder import load_folder, load_object
from grasp_envs.objects.solid import Solid
from grasp_envs.sim.jobs import Job, run_job
from grasp_envs.sim.scene import Scene, SceneSettings, draw_scene
from grasp_envs.sim.world import World
from grasping import InputError

SIZE = np.array([0.06, 0.04, 0.03])


def upright(solid):
    """A pose that stands a squat, round solid on the table, heavy end down."""
    points = all_vertices(solid.pieces)
    axis = np.eye(3)[solid.gyration.argmax()]
    axis = axis if (points @ axis).max() > -(points @ axis).min() else -axis
    quaternion = Rotation.align_vectors([[0, 0, 1]], [axis])[0].as_quat()
    return np.array([0, 0, -apply(pose(from_quaternion(quaternion)), points)[:, 2].min(), *quaternion])


def test_a_cup_stays_hollow_and_its_decomposition_is_cached(bullet, gripper, monkeypatch):
    profile = [(0, 0), (0.04, 0), (0.04, 0.05), (0.035, 0.05), (0.035, 0.005), (0, 0.005)]
    trimesh.creation.revolve(profile, sections=32).export("cup.obj")
    cup = load_object(Path("cup.obj"), "cup")
    state = upright(cup)

    scene = Scene((cup, Solid.of("ball", [ellipsoid([0.005] * 3)])))
    world = World(bullet, scene, {0: state, 1: np.array([0.005, 0, 0.08, 0, 0, 0, 1])})
    world.settle()
    assert world.poses()[1][2] == pytest.approx(0.005 + 0.005, abs=0.004)

    rim = gripper.grasp((0.0375, 0, 0.025), 0, 0.04)
    assert run_job(bullet, Job(Scene((cup,)), {0: state}, 1, gripper, (rim,), False)).trials[0].outcome == "success"

    monkeypatch.delattr(vhacdx, "compute_vhacd")
    Path("cup.obj").rename("mug.obj")
    np.testing.assert_array_equal(all_vertices(load_object(Path("mug.obj"), "mug").pieces), all_vertices(cup.pieces))


@pytest.mark.parametrize("fault", ["none", "far from its origin", "a face missing", "inside out"])
def test_a_box_rests_alike_whatever_its_files_faults(bullet, fault):
    mesh = trimesh.creation.box(SIZE)
    if fault == "far from its origin":
        mesh.apply_translation((1, 0, 0.2))
    if fault == "a face missing":
        mesh.update_faces(mesh.face_normals[:, 2] < 0.5)
    if fault == "inside out":
        mesh.invert()
    mesh.export("box.obj")
    solid = load_object(Path("box.obj"), "box")
    np.testing.assert_allclose(np.abs(all_vertices(solid.pieces)), np.tile(SIZE / 2, (8, 1)), atol=1e-4)
    assert solid.mass == pytest.approx(500 * SIZE.prod(), rel=0.01)
    np.testing.assert_allclose(solid.gyration, ((SIZE**2).sum() - SIZE**2) / 12, rtol=0.01)
    world = World(bullet, Scene((solid,)), {0: np.array([0, 0, 0.03, 0, 0, 0, 1])})
    world.settle()
    assert world.poses()[0][2] == pytest.approx(0.015, abs=0.0003)


def test_millimetres_are_refused_until_the_flag_says_so(cli):
    Path("parts").mkdir()
    trimesh.creation.box(SIZE * 1000).export("parts/box.stl")
    ran = cli("objects check parts")
    assert ran.status == 2 and "60 m long" in ran.err and "--object_units" in ran.err
    (usable,) = cli("objects check parts --object_units mm --json result.json").json["usable"]
    assert usable["size"] == pytest.approx(sorted(SIZE))


@pytest.fixture
def mixed_folder():
    folder, mesh = Path("parts"), trimesh.creation.box(SIZE)
    (folder / "ada").mkdir(parents=True)
    for name in ("a b.obj", "R&D.ply", "<img src=x>.glb", "ada/obj_com_vhacd.obj", "ada/textured.obj"):
        mesh.export(folder / name)
    (folder / "кружка.stl").write_text(mesh.export(file_type="stl_ascii").replace("\n", "\r"))
    (folder / "binary.STL").write_bytes(b"solid" + mesh.export(file_type="stl")[5:])
    (folder / ".DS_Store").write_bytes(b"\0\1")
    (folder / "empty.obj").touch()
    (folder / "text.ply").write_text("not a mesh")
    (folder / "nan.obj").write_bytes(Path(pybullet_data.getDataPath(), "random_urdfs/168/168.obj").read_bytes())
    return folder


def test_good_files_load_and_show_in_depth_and_bad_ones_are_listed(bullet, mixed_folder):
    report = load_folder(mixed_folder)
    assert {solid.name for solid in report.usable} == {"a b", "R&D", "<img src=x>", "ada", "кружка", "binary"}
    assert set(report.rejected) == {"empty.obj", "text.ply", "nan.obj"}
    assert "NaN" in report.rejected["nan.obj"] and "empty" in report.rejected["empty.obj"]
    for solid in report.usable:
        seen = run_job(bullet, Job(draw_scene([solid], SceneSettings(cameras=2), np.random.default_rng(0))))
        assert np.abs(seen.capture.top.height.max() * 0.0005 - SIZE).min() < 0.002


def test_bad_files_are_listed_before_a_run_and_names_stay_text_in_its_page(cli, mixed_folder):
    ran = cli("evaluate --objects parts --policy random --n_test 1 --target_num 6 --num_envs 1 --save out")
    assert ran.status == 0 and all(name in ran.err for name in ("empty.obj", "text.ply", "nan.obj"))
    page = Path("out/index.html").read_text()
    assert "<img src=x>" not in page and "R&D" not in page
    assert "&lt;img src=x&gt;" in page or "R&amp;D" in page


def test_a_urdf_keeps_its_mass_and_its_meshes_are_not_objects():
    Path("parts").mkdir()
    trimesh.creation.box(SIZE).export("parts/shape.obj")
    save(link("body", '<mesh filename="shape.obj"/>'), "parts/thing.urdf")
    (solid,) = load_folder(Path("parts")).usable
    assert (solid.name, solid.mass) == ("thing", 0.1)


def weighing(kilograms, at):
    return INERTIAL.replace('<mass value="0.1"/>', f'<origin xyz="{at}" rpy="0 0 1"/><mass value="{kilograms}"/>')


@pytest.mark.parametrize(
    ("body", "ends"),
    [
        (link("a", SIZE, (0.03, 0, 0), weighing(0.1, "0.05 0 0")), [-0.05, 0.01]),
        (link("a", SIZE, (0.03, 0, 0)), [-0.03, 0.03]),
        (link("a", SIZE, (0.5, 0, 0), weighing(0.1, "0 0 0")), [-0.03, 0.03]),
        (
            link("a", SIZE)
            + link("b", SIZE, inertial=weighing(0.3, "-0.02 0 0"))
            + joint("j", "fixed", "a", "b", (0.06, 0, 0), rpy=(0, 0, np.pi)),
            [-0.09, 0.03],  # 0.1 kg at 0 and 0.3 kg at 80 mm balance at 60 mm.
        ),
    ],
    ids=["stated", "not stated", "outside the shape", "two links"],
)
def test_a_urdfs_inertial_origin_is_the_centre_of_mass(body, ends):
    x = all_vertices(load_object(save(body), "thing").pieces)[:, 0]
    assert [x.min(), x.max()] == pytest.approx(ends, abs=1e-6)


CORNERS = [(x, y, z) for x in (0, 60) for y in (0, 40) for z in (0, 30)]
QUADS = [(1, 2, 4, 3), (5, 7, 8, 6), (1, 5, 6, 2), (3, 4, 8, 7), (1, 3, 7, 5), (2, 6, 8, 4)]


def obj(shift=0, corner=str):
    vertices = "".join(f"v {x + shift} {y} {z}\n" for x, y, z in CORNERS)
    return vertices + "".join(f"f {' '.join(map(corner, quad))}\n" for quad in QUADS)


def binary_stl():
    return trimesh.creation.box(SIZE * 1000).export(file_type="stl")


def dae(unit):
    text = trimesh.creation.box(SIZE / unit).export(file_type="dae").decode()
    return text.replace("<up_axis>", f'<unit meter="{unit}" name="u"/><up_axis>').encode()


@pytest.mark.parametrize(
    ("name", "data", "boxes"),
    [
        ("negative.obj", "".join(obj(shift, lambda n: str(n - 9)) for shift in (0, 60)).encode(), 2),
        ("continued.obj", obj(corner=lambda n: f"\\\n{n}").replace("\n", "\r\n").encode(), 1),
        ("tabs.obj", obj().replace(" ", "\t").replace("\n", " # Ø\n  ").encode("latin-1"), 1),
        ("stray_vertex.obj", (obj(corner=lambda n: f"{n}//1") + "vn 0 0 1\nv 900 0 0 1 1 1").encode("utf-8-sig"), 1),
        ("padded.stl", binary_stl() + bytes(340), 1),
        ("capitals.stl", trimesh.creation.box(SIZE * 1000).export(file_type="stl_ascii").upper().encode(), 1),
        ("inches.dae", dae(0.0254), 1),
        ("millimetres.dae", dae(0.001), 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_box_in_millimetres_is_whole_however_it_was_exported(name, data, boxes):
    Path(name).write_bytes(data)
    solid = load_object(Path(name), "box", "mm")
    assert solid.sides == pytest.approx(SIZE * [boxes, 1, 1], abs=1e-6)
    assert solid.mass == pytest.approx(500 * boxes * SIZE.prod(), rel=1e-4)


def test_a_urdf_applies_a_collada_unit_and_its_own_scale():
    Path("box.dae").write_bytes(dae(0.0254))
    assert load_object(save(link("a", '<mesh filename="box.dae" scale="2 1 1"/>')), "box").sides == pytest.approx(
        SIZE * [2, 1, 1], abs=1e-6
    )


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("commas.obj", obj().replace("60", "60,5").encode(), "line 5 is 'v 60,5 0 0'"),
        ("from_zero.obj", obj(corner=lambda n: str(n - 1)).encode(), "missing vertices"),
        ("no_triangles.stl", bytes(84), "holds no triangles"),
        ("short.stl", binary_stl()[:-60], "cut short, with 10 of the 12 triangles"),
        ("long.stl", binary_stl() + binary_stl()[84:], "announces 12 triangles, but it has data for 24"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_mesh_is_refused_for_its_true_cause(name, data, cause):
    Path(name).write_bytes(data)
    with pytest.raises(InputError, match=cause):
        load_object(Path(name), "box", "mm")


def test_a_dense_scan_keeps_its_size():
    mesh = trimesh.creation.box(SIZE)
    while len(mesh.faces) < 500_000:
        mesh = mesh.subdivide()
    mesh.export("scan.ply")
    assert load_object(Path("scan.ply"), "scan").sides == pytest.approx(SIZE, abs=0.0003)


def test_oversized_files_are_refused_before_they_are_parsed():
    Path("dense.stl").write_bytes(bytes(80) + struct.pack("<I", 5_000_001))
    os.truncate("dense.stl", 84 + 50 * 5_000_001)
    with pytest.raises(InputError, match="5,000,001 triangles; the limit is 5,000,000"):
        load_object(Path("dense.stl"), "dense")
    os.truncate("dense.stl", 501_000_000)
    with pytest.raises(InputError, match="the limit is 500 MB"):
        load_object(Path("dense.stl"), "dense")
    Path("dense.stl").unlink()


def test_the_built_in_splits_share_no_object():
    train, test = (
        {s.name for s in ObjectSet(split).draw(120, np.random.default_rng(0))} for split in ("train", "test")
    )
    assert not train & test
    assert {name.split("_")[0] for name in test} >= {
        "box",
        "can",
        "ball",
        "cup",
        "bowl",
        "bottle",
        "tool",
        "flat",
        "blob",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep their caches elsewhere")
def test_the_cache_is_in_the_chosen_folder_or_else_in_the_users_own(monkeypatch, tmp_path):
    trimesh.creation.box(SIZE).export("box.stl")
    places = {"GRASPING_CACHE": "pieces", "XDG_CACHE_HOME": "grasping/pieces", "HOME": ".cache/grasping/pieces"}
    for variable in places:
        monkeypatch.setenv(variable, str(tmp_path / variable))
    for variable, place in places.items():
        assert not (tmp_path / variable).exists()
        load_object(Path("box.stl"), "box")
        assert len(list((tmp_path / variable / place).glob("*.npz"))) == 1
        monkeypatch.delenv(variable)


def test_meshes_load_for_a_user_without_a_home(monkeypatch):
    def unknown_user(number):
        raise KeyError(number)

    for name in ("GRASPING_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", unknown_user)
    assert cache_folder() is None
    trimesh.creation.box([0.02] * 3).export("cube.stl")
    assert np.ptp(all_vertices(load_object(Path("cube.stl"), "cube").pieces)) == pytest.approx(0.02)


def test_density_gives_a_bare_mesh_its_mass(cli):
    """A bolt of 60 × 8 × 8 mm holds 3.84 cm³."""
    Path("parts").mkdir()
    trimesh.creation.box((60, 8, 8)).export("parts/bolt.stl")
    words = "objects check parts --object_units mm --json result.json"
    masses = [cli(words, more).json["usable"][0]["mass"] for more in ("", "--density 7850")]
    assert masses == pytest.approx([0.00192, 0.0301], rel=0.02)
    assert "kg/m³" in cli(words, "--density 7.85").err


@pytest.mark.slow
def test_a_heap_of_a_hundred_small_parts_is_picked_from(cli):
    Path("parts").mkdir()
    trimesh.creation.cylinder(0.006, 0.045, sections=8).export("parts/bolt.stl")
    flags = "--objects parts --density 7850 --target_num 100 --bin 0.3 0.2 0.1 --seq_len 6 --n_test 1 --num_envs 1"
    result = cli("evaluate --gripper_types parallel_40 --json result.json", flags).json
    assert result["targets"] == 100 and result["successes"] >= 1
    assert "the limit is 100" in cli("evaluate --target_num 101").err
