"""The first release's interface and results, recorded with that release. Never change `stored/`."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import release

from grasp_envs.perception.height_map import HeightMap
from grasp_envs.planning.clearance import Terrain
from grasp_envs.planning.contacts import find_contacts
from grasping import Gripper
from grasping.models.caution import caution

STORED = Path(__file__).parent / "stored" / "release_1"
CHECKPOINT = STORED / "policy.pth"
INTERFACE, RESULTS = (json.loads((STORED / f"{name}.json").read_text()) for name in ("interface", "results"))
MISREAD_HAND = "generated_test_13"
"""The release stopped its fingers 59 mm apart, so its attempts are a wrong result."""
ATTRIBUTES = {
    "grasping": "DepthView Grasp Gripper InputError Policy ReplayBuffer Workspace",
    "Gripper": "name fingers max_width force warnings grasp",
    "Grasps": "reason warnings",
    "Grasp": "position yaw width score gripper joints joints_closed T_world_base",
    "DepthView": "depth depth_scale intrinsics T_world_camera target_mask obstacle_mask",
    "Workspace": "center size",
}


def assert_holds(now, released, where="result"):
    """All that was released is there, with the same value. More may have been added."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(now[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        assert len(now) == len(released), where
        for number, value in enumerate(released):
            assert_holds(now[number], value, f"{where}[{number}]")
    else:
        assert now == (pytest.approx(released, abs=2e-4) if isinstance(released, float) else released), where


def test_released_names_are_there():
    for name, value in release.attributes(CHECKPOINT).items():
        assert [each for each in ATTRIBUTES[name].split() if not hasattr(value, each)] == []


@pytest.mark.parametrize("name", INTERFACE["arguments"])
def test_released_calls_still_bind(name):
    released, now = INTERFACE["arguments"][name], release.arguments()[name]
    positional = [argument for argument, kind, _ in released if kind != "KEYWORD_ONLY"]
    assert [argument for argument, kind, _ in now if kind != "KEYWORD_ONLY"][: len(positional)] == positional
    defaults = {argument: default for argument, _, default in now}
    for argument, _, default in released:
        assert defaults.pop(argument) == default or default is None, argument
    assert None not in defaults.values()


def test_released_flags_and_choices_are_there():
    now = release.flags()
    assert all(len(flags) > 1 and set(flags) <= set(now[command]) for command, flags in INTERFACE["flags"].items())


def test_released_json_keys_are_there(finished_run):
    now = release.json_keys(finished_run)
    assert {name: set(keys) - set(now[name]) for name, keys in INTERFACE["json_keys"].items()} == dict.fromkeys(
        now, frozenset()
    )


def test_the_released_checkpoint_predicts_as_it_did():
    assert_holds(release.predictions(CHECKPOINT), RESULTS["predictions"])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors round differently")
@pytest.mark.parametrize("name", RESULTS["evaluations"])
def test_a_seeded_evaluation_plays_as_it_did(name):
    """Falling objects magnify any difference in rounding, so numpy must use the AVX2 code that recorded these."""
    avx2 = {"OPENBLAS_CORETYPE": "Haswell", "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR"}
    policy = [] if "--policy" in release.EVALUATIONS[name] else ["--load_checkpoint", CHECKPOINT]
    flags = f"evaluate --num_envs 1 --gpu -1 --json result.json {release.EVALUATIONS[name]}".split()
    subprocess.run([sys.executable, "-m", "grasping", *flags, *policy], env=os.environ | avx2, check=True)
    for now, released in zip(
        json.loads(Path("result.json").read_text())["records"], RESULTS["evaluations"][name], strict=True
    ):
        if released["attempts"][0]["gripper"] == MISREAD_HAND:
            released = {"targets": released["targets"]}
        assert_holds(now, released)


@pytest.mark.parametrize("name", ["parallel_140", "three_finger"])
def test_finger_features_and_caution_are_frozen(name):
    """For 150 grasps, allowed or not, in a noisy scene with obstacles. Format 1 checkpoints act by these numbers."""
    stored, gripper = np.load(STORED / "features.npz"), Gripper.load(name)
    terrain, opening = Terrain(HeightMap(np.zeros(3), stored["maps"])), gripper.opening(0.8 * gripper.max_width)
    z = terrain.heights(opening, stored["xy"], stored["yaw"])
    allowed, fingers, summary = find_contacts(terrain, opening, stored["xy"], z, stored["yaw"], keep_all=True)
    now = {"z": z, "allowed": allowed, "fingers": fingers, "summary": summary, "caution": caution(fingers, summary)}
    for key, values in now.items():
        np.testing.assert_allclose(values, stored[f"{name}_{key}"], atol=1e-4, err_msg=key)
