"""Real attempts, a new network, and then scenes that it has not seen."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.attempts import stored
from support.processes import SMALL

from grasp_envs.grasp import Outcome
from grasping import Policy
from grasping.models.network import Network
from grasping.replay.shards import Shard
from grasping.replay.store import ReplayStore
from grasping.training.examples import ExampleCache

GOAL = 0.75
"""Accuracy, with successes and failures counting equally. Chance is 0.5."""


@pytest.mark.slow
def test_training_learns_which_grasps_hold_and_does_not_from_shuffled_labels(cli, random_attempts):
    assert cli("replay split", random_attempts, "--out parts --validation 0.3").status == 0

    attempts, shuffled = stored(Path("parts/train")), ReplayStore(Path("shuffled"))
    outcomes = np.random.default_rng(0).permutation([attempt.outcome for attempt in attempts])
    shuffled.extend([replace(a, outcome=Outcome(outcome)) for a, outcome in zip(attempts, outcomes, strict=True)])
    shuffled.flush()
    unseen = ReplayStore(Path("parts/validation"))
    batch = ExampleCache(unseen, Network()).get(unseen.ids)
    examples, labels = batch.examples, batch.successes

    def accuracy(name, source):
        flags = "--learn_only --epoch 3 --iter_per_epoch 40 --batch_size 32 --gpu -1"
        assert cli(f"train --exp {name} --load_replay_buffer {source}", flags).status == 0
        holds = (Policy.load(name).scorer(examples) > 0).numpy()
        return (holds[labels].mean() + 1 - holds[~labels].mean()) / 2

    real, by_chance = accuracy("real", "parts/train"), accuracy("by_chance", "shuffled")
    print(f"accuracy on {len(labels)} unseen attempts: {real:.0%}; from shuffled labels: {by_chance:.0%}")
    assert real >= GOAL > by_chance


def test_attempts_prepared_on_several_cores_are_those_prepared_on_one(finished_run, policy, monkeypatch):
    replay = ReplayStore(finished_run / "replay_buffer")
    one, several = ExampleCache(replay, policy.scorer).get(replay.ids), ExampleCache(replay, policy.scorer)
    several.preload(2, lambda: False)
    monkeypatch.setattr(Shard, "attempts", None)
    assert policy.scorer(several.get(replay.ids).examples).tolist() == policy.scorer(one.examples).tolist()


@pytest.mark.slow
def test_online_training_improves_the_policy(cli):
    """Against the same model before its first gradient step, on the same unseen scenes.

    It is the toy model, since the default one needs minutes to fit its teacher and learn from that.
    """
    model = "--model support.toy_model:Toy"
    flags = "--attempts_per_scene 8 --batch_size 32 --noise none --exploration_epoch 8 --learning_rate 0.02"
    assert cli("train", SMALL, model, flags, "--exp before --epoch 1 --iter_per_epoch 0").status == 0
    assert cli("train", SMALL, model, flags, "--exp after --epoch 12 --iter_per_epoch 30").status == 0
    scenes = "--gripper_types parallel_80 --target_num 2 --num_cam 1 --n_test 20 --num_envs 2 --json result.json"
    result = cli("evaluate --load_checkpoint after --compare before", model, scenes).json
    print(result["success_rate"], result["comparison"]["success_rate"])
    assert result["comparison"]["success_rate"]["ci95"][0] > 0
