"""Real attempts, a new network, and then scenes that it has not seen."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from support.attempts import stored

from grasp_envs.grasp import Outcome
from grasping.model.inputs import crop_batch
from grasping.replay.store import Store
from grasping.runs import read_checkpoint
from grasping.training.examples import Examples

GOAL = 0.75
"""Accuracy, with successes and failures counting equally. Chance is 0.5."""


def test_training_learns_which_grasps_hold_and_does_not_from_shuffled_labels(cli):
    collect = "train --exp tried --collect_only --warmup_policy random --epoch 25 --num_vis 0 --noise none"
    assert cli(collect, "--num_envs 2 --gripper_types parallel_80 --target_num 2 --num_cam 1").status == 0
    assert cli("replay split tried --out parts --validation 0.3").status == 0

    attempts, shuffled = stored(Path("parts/train")), Store(Path("shuffled"))
    outcomes = np.random.default_rng(0).permutation([attempt.outcome for attempt in attempts])
    shuffled.extend([replace(a, outcome=Outcome(outcome)) for a, outcome in zip(attempts, outcomes, strict=True)])
    shuffled.flush()
    unseen = Store(Path("parts/validation"))
    _, examples, labels = Examples(unseen).get(unseen.ids)

    def accuracy(name, source):
        flags = "--learn_only --epoch 3 --iter_per_epoch 40 --batch_size 32 --gpu -1"
        assert cli(f"train --exp {name} --load_replay_buffer {source}", flags).status == 0
        holds = (read_checkpoint(name).network(*crop_batch(examples, torch.device("cpu"))) > 0).numpy()
        return (holds[labels].mean() + 1 - holds[~labels].mean()) / 2

    real, by_chance = accuracy("real", "parts/train"), accuracy("by_chance", "shuffled")
    print(f"accuracy on {len(labels)} unseen attempts: {real:.0%}; from shuffled labels: {by_chance:.0%}")
    assert real >= GOAL > by_chance
