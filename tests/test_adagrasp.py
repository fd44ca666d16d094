"""Importing AdaGrasp's run folders, from a small one written here to its format."""

import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from support.attempts import stored
from support.processes import contents
from support.scenes import BOX

from grasping.models.stored.finger_features import HIT, THICKNESS, TRAVEL_SCALE, finger_features

FOLDER = Path("old/replay_buffer")


def volume(shape, voxel, is_inside):
    y, x, z = np.indices(shape)
    points = np.stack([x - shape[1] / 2, y - shape[0] / 2, z], axis=-1) * voxel
    return np.where(is_inside(points), -0.5, 1).astype(np.float32)


def hand(half_gap):
    def is_inside(points):
        x, y, z = np.abs(points).transpose(3, 0, 1, 2)
        return (y < 0.01) & (((x >= half_gap) & (x < half_gap + 0.01)) | ((z > 0.06) & (x < 0.06)))

    return volume((64, 64, 32), 0.004, is_inside)


@pytest.fixture
def old_run():
    (FOLDER / "tensor_data").mkdir(parents=True)
    scene = volume(
        (192, 192, 64), 0.002, lambda points: (np.abs(BOX.local(points)) <= np.array(BOX.size) / 2).all(axis=-1)
    )
    for slot in range(2):
        with h5py.File(FOLDER / f"tensor_data/tensor_data-{slot}.hdf5", "w") as file:
            file.update(scene_tsdf=scene, obstacle_vol=np.zeros_like(scene))
            file.update(gripper_tsdf=[hand(0.02), hand(0.04)], gripper_close_tsdf=hand(0))
    scalars = {
        "length": 2,
        "max_length": 10,
        "point": 2,
        "grasp_pixel": [np.array([81, 121]), np.array([96, 170])],
        "grasp_angle": [np.float64(np.radians(30))] * 2,
        "reward": [np.int64(1), np.int64(0)],
        "open_scale_idx": [np.int64(1)] * 2,
        "gripper_type": ["jaws"] * 2,
        "vis_pts": [[np.array([[-half, 0], [half, 0]]) for half in (0.02, 0.04)]] * 2,
    }
    (FOLDER / "scalar_data.pkl").write_bytes(pickle.dumps(scalars, 3).replace(b"numpy._core", b"numpy.core"))


def test_an_imported_grasp_lies_across_its_object_and_clipped_ones_are_counted(cli, old_run):
    before = contents("old")
    ran = cli("train --exp new --learn_only --load_replay_buffer old --epoch 1 --iter_per_epoch 1")
    assert ran.status == 0 and "left out 1 whose position was clipped" in ran.err
    assert contents("old") == before
    (attempt,) = stored(Path("exp/new/replay_buffer"))
    assert (attempt.source, attempt.success, attempt.opening.width) == ("imported", True, pytest.approx(0.08))
    assert attempt.position[:2] == pytest.approx(BOX.at)
    position = attempt.position[None] - attempt.capture.top.center
    top, yaw = attempt.capture.top, np.array([attempt.yaw])
    (fingers,), _ = finger_features(top, attempt.opening, position[:, :2], position[:, 2], yaw)
    assert fingers[:, HIT].all()
    assert fingers[:, THICKNESS] * TRAVEL_SCALE == pytest.approx([0.015, 0.015], abs=0.003)


def test_a_pickle_that_names_anything_else_is_refused_unrun(cli):
    class Foreign:
        def __reduce__(self):
            return os.mkdir, ("was_run",)

    FOLDER.mkdir(parents=True)
    (FOLDER / "scalar_data.pkl").write_bytes(pickle.dumps({"length": Foreign()}))
    ran = cli("train --load_replay_buffer old")
    assert ran.status == 2 and "mkdir" in ran.err
    assert not Path("was_run").exists() and not Path("exp").exists()


def test_its_weights_get_a_pointer_to_its_replay_buffer(cli):
    torch.save({"state_dict": {"conv.weight": torch.zeros(2)}, "epoch": 3}, "latest.pth")
    ran = cli("evaluate --load_checkpoint latest.pth")
    assert ran.status == 2 and "another network" in ran.err and "--load_replay_buffer" in ran.err
