"""The scripts in examples/, judged by what happens in their simulations. These tests also run against the wheel."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

# Runs a script in a process of its own, since panda_arm.py needs PyBullet's first connection. As that process ends,
# this prints the block's height and the links of the robot that touch it.
WATCH_THE_BLOCK = """
import atexit, json, runpy, sys
import pybullet as p

@atexit.register
def report(robot=1, block=2):
    links = {p.getJointInfo(robot, point[3])[12].decode() for point in p.getContactPoints(robot, block)}
    print(json.dumps({"height": p.getBasePositionAndOrientation(block)[0][2], "links": sorted(links)}))

runpy.run_path(sys.argv[1], run_name="__main__")
"""


class Recorder(gymnasium.Wrapper):
    """Keeps, for each step, the scene and the number of targets before it, and its reward and info."""

    def __init__(self, env):
        super().__init__(env)
        self.steps = []

    def reset(self, **options):
        self.observation, self.info = super().reset(**options)
        return self.observation, self.info

    def step(self, action):
        scene, targets = self.observation["scene"], self.info["targets_left"]
        self.observation, reward, terminated, truncated, self.info = super().step(action)
        self.steps.append((scene, targets, reward, self.info))
        return self.observation, reward, terminated, truncated, self.info


def test_the_gymnasium_rule_grasps_the_highest_target_and_counts_its_lifts(monkeypatch, capsys):
    make = gymnasium.make
    monkeypatch.setattr(gymnasium, "make", lambda *names, **options: Recorder(make(*names, **options)))
    steps = runpy.run_path(str(EXAMPLES / "gymnasium_loop.py"), run_name="__main__")["env"].steps

    lifts = 0
    for (height, is_target, *_), targets, reward, info in steps:
        column, row = np.floor(np.divide(info["position"][:2], 0.002)).astype(int) + 96  # 192 cells of 2 mm.
        assert height[row, column] == height[is_target > 0].max() and is_target[row, column]
        assert reward == (info["outcome"] == "success")
        if reward:
            assert info["targets_left"] < targets
            lifts += 1
    assert lifts >= 2
    assert capsys.readouterr().out == f"{lifts} successes in 6 attempts\n"


def test_the_arm_holds_the_block_15_cm_above_where_it_lay():
    printed = subprocess.check_output([sys.executable, "-c", WATCH_THE_BLOCK, EXAMPLES / "panda_arm.py"], text=True)
    said, watched = printed.splitlines()[-2:]
    block = json.loads(watched)
    assert block["height"] == pytest.approx(0.02 + 0.15, abs=0.01)
    assert block["links"] == ["panda_leftfinger", "panda_rightfinger"]
    assert said.startswith(f"Lifted the block: {block['height'] - 0.02:.2f} m up")
