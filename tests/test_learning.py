"""Real attempts, a new network, and then other scenes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from grasp_envs.grasp import Outcome
from support.attempts import stored

from grasping.replay.store import Store

WORLD = "--num_envs 2 --gripper_types parallel_80 --target_num 2 --num_cam 1 --gpu -1"
GOAL = 0.75


def test_training_learns_to_grasp_and_does_not_from_shuffled_labels(cli):
    collect = "train --exp tried --collect_only --warmup_policy random --epoch 20 --num_vis 0 --noise none"
    assert cli(collect, WORLD).status == 0
    attempts = stored(Path("exp/tried/replay_buffer"))
    outcomes = np.random.default_rng(0).permutation([attempt.outcome for attempt in attempts])
    shuffled = Store(Path("shuffled"))
    shuffled.extend([replace(a, outcome=Outcome(outcome)) for a, outcome in zip(attempts, outcomes, strict=True)])
    shuffled.flush()

    def success(source):
        flags = (
            "--learn_only --epoch 4 --iter_per_epoch 40 --batch_size 32 --num_rotations 8 --num_open_scale 2 --gpu -1"
        )
        assert cli(f"train --exp from_{source} --load_replay_buffer {source}", flags).status == 0
        return cli(f"evaluate --load_checkpoint from_{source} --n_test 20 --json result.json", WORLD).json[
            "success_rate"
        ]

    assert np.mean([attempt.success for attempt in attempts]) < 0.4
    assert success("tried") >= GOAL > success("shuffled")
