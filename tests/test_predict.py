"""`grasping predict`, and the files that it reads."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from support.scenes import BOX, POSE, K, assert_across, render

from grasp_envs.io.intrinsics import read_camera_info
from grasp_envs.io.poses import read_pose
from grasping import InputError

DEPTH, LABEL = render()
PREDICT = "predict --intrinsics K.txt --pose T.txt --gripper parallel_80 --json result.json"
CAMERA_INFO = """image_width: 640
image_height: 480
camera_matrix:
  rows: 3
  cols: 3
  data: [600, 0, 319.5, 0, 600, 239.5, 0, 0, 1]
"""


@pytest.fixture(autouse=True)
def _files(_in_own_folder):
    np.savetxt("K.txt", K)
    np.savetxt("T.txt", POSE)
    np.save("metres.npy", DEPTH)
    np.save("channel.npy", DEPTH[..., None])
    cv2.imwrite("metres.tiff", DEPTH)
    cv2.imwrite("mm.png", np.rint(DEPTH * 1000).astype(np.uint16))
    cv2.imwrite("tenths.png", np.rint(DEPTH * 10_000).astype(np.uint16))


def test_every_form_of_depth_gives_the_same_grasp(cli, gripper):
    forms = ["metres.npy", "channel.npy", "metres.tiff", "mm.png", "tenths.png --depth_scale 0.0001"]
    first, *others = (cli(PREDICT, "--depth", form).json["grasps"][0] for form in forms)
    assert set(first) >= {"position", "yaw", "width", "score", "gripper", "joints", "joints_closed", "T_world_base"}
    assert_across(gripper.grasp(first["position"], first["yaw"], first["width"]))
    for grasp in others[:2]:
        assert grasp["position"] == pytest.approx(first["position"], abs=1e-4)
    for grasp in others:  # Rounded depths may move it along the box, where the scores are nearly level.
        aside, along, up = np.abs(BOX.local(np.array(grasp["position"])) - BOX.local(np.array(first["position"])))
        assert aside < 0.004 and along < BOX.size[1] / 3 and up < 0.0081
        assert abs(np.sin(grasp["yaw"] - first["yaw"])) < 0.39


def test_a_wrong_scale_is_an_error_with_the_range_seen_and_still_a_picture(cli):
    ran = cli(PREDICT, "--depth tenths.png --image seen.png")
    assert ran.status == 2 and "depth_scale 0.0001" in ran.err and f"to {DEPTH.max() * 10:.4g} m" in ran.err
    assert Image.open("seen.png").width > 500


@pytest.mark.parametrize(("shape", "cause"), [((480, 640), "8-bit"), ((480, 640, 3), "colour")])
def test_a_picture_given_as_depth_is_refused(cli, shape, cause):
    cv2.imwrite("photo.png", np.full(shape, 100, np.uint8))
    ran = cli(PREDICT, "--depth photo.png")
    assert ran.status == 2 and cause in ran.err and "photo.png" in ran.err


def test_masks_explanations_and_pictures(cli):
    cv2.imwrite("mask.png", (LABEL == 0).astype(np.uint8) * 255)
    result = cli(PREDICT, "--depth mm.png --obstacle_mask mask.png --image plain.png").json
    assert result["grasps"] == [] and "target" in result["reason"]
    result = cli(PREDICT, "--depth mm.png --target_mask mask.png --top-k 3 --explain --image why.png").json
    assert len(result["grasps"]) == 3
    assert Image.open("why.png").height > Image.open("plain.png").height + 200


def test_the_best_grasp_is_drawn_where_the_box_is_in_the_colour_image_even_without_a_pose(cli):
    cv2.imwrite("rgb.png", np.full((480, 640, 3), (0, 200, 0), np.uint8))
    ran = cli("predict --intrinsics K.txt --gripper parallel_80 --depth mm.png --color rgb.png --image seen.png")
    assert ran.status == 0, ran.err
    photo = np.asarray(Image.open("seen.png"))[:576, :768].astype(int)
    assert (photo == (0, 200, 0)).all(axis=2).mean() > 0.95
    drawn = np.argwhere(photo[..., 0] > 200).mean(axis=0) * 480 / 576
    assert np.linalg.norm(drawn - np.argwhere(LABEL == 0).mean(axis=0)) < 25
    cv2.imwrite("rgb.png", np.zeros((720, 1280, 3), np.uint8))
    assert "aligned with the depth" in cli(PREDICT, "--depth mm.png --color rgb.png --image seen.png").err


def test_a_users_file_is_never_overwritten(cli):
    before = Path("mm.png").read_bytes()
    ran = cli(PREDICT, "--depth mm.png --image mm.png")
    assert ran.status == 2 and "did not write it" in ran.err and Path("mm.png").read_bytes() == before


def rows(matrix, between=" ", end="\n"):
    return "".join(between.join(map(repr, row)) + end for row in matrix.tolist())


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("m.txt", lambda m: rows(m, "\t").encode()),
        ("m.csv", lambda m: rows(m, ", ", "\r\n").encode("utf-8-sig")),
        ("m.csv", lambda m: rows(m, ";").replace(".", ",").encode()),
        ("m.txt", lambda m: ("# Größe\n\n" + rows(m, "  ", " # row\n\n")).encode("cp1252")),
        ("m.txt", lambda m: rows(m).encode("utf-16")),
        ("m.txt", lambda m: rows(m, end=" ").encode()),
        ("m.json", lambda m: json.dumps(m.tolist()).encode()),
        ("m.json", lambda m: json.dumps({"matrix": m.ravel().tolist()}).encode("utf-8-sig")),
        ("m.npy", lambda m: (np.save("m.npy", m), Path("m.npy").read_bytes())[1]),
    ],
)
def test_matrices_read_alike_in_every_form(name, write):
    path = Path(name)
    path.write_bytes(write(K))
    np.testing.assert_array_equal(read_camera_info(path, DEPTH.shape).intrinsics, K)
    path.write_bytes(write(POSE))
    np.testing.assert_array_equal(read_pose(path), POSE)


@pytest.mark.parametrize(
    "text", [CAMERA_INFO, "height: 480\nwidth: 640\nK: [600, 0, 319.5, 0, 600, 239.5, 0, 0, 1]\n---\n"]
)
def test_ros_camera_info_is_read_and_checked_against_the_image(text):
    Path("camera.yaml").write_text(text)
    np.testing.assert_array_equal(read_camera_info(Path("camera.yaml"), DEPTH.shape).intrinsics, K)
    with pytest.raises(InputError, match="resolution of 640 × 480"):
        read_camera_info(Path("camera.yaml"), (720, 1280))


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), ("1 2 3\n4 5\n", "differ in length"), ("a b\n", "line 1"), ("1,(2),3\n", "with its sign")],
)
def test_a_faulty_matrix_is_refused_by_name(cli, text, cause):
    Path("K.txt").write_text(text)
    ran = cli(PREDICT, "--depth mm.png")
    assert ran.status == 2 and "K.txt" in ran.err and cause in ran.err


def test_the_rule_predicts_with_no_scores_and_a_colour_image_may_have_another_resolution(cli):
    np.save("depth.npy", render()[0])
    np.savetxt("K.txt", K)
    np.savetxt("T.txt", POSE)
    command = "predict --depth depth.npy --intrinsics K.txt --pose T.txt --gripper parallel_80 --policy geometric"
    pictures = []
    for size in ((640, 480), (1280, 960)):
        Image.new("RGB", size, "tan").save("rgb.png")
        ran = cli(command, "--json result.json --color rgb.png --image grasps.png")
        pictures.append(np.array(Image.open("grasps.png")))
    (grasp,) = ran.json["grasps"]
    assert BOX.is_under(grasp["position"]) and grasp["score"] is None and "nan" not in ran.out
    assert np.array_equal(*pictures)
    assert "for a learned policy" in cli(command, "--explain").err
