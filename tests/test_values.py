"""Q-learning, hindsight, and training with them."""

from pathlib import Path

import numpy as np
import pytest
import torch

from grasping import Policy, ReplayBuffer
from grasping.models.stored.values import Clearing, Digging
from grasping.training.hindsight import TrueState, relabel, targets_in
from grasping.training.q_learning import QLearner, Transition


def choice(kinds=(Clearing,), **features):
    return np.array([features.get(name, 0.0) for kind in kinds for name in kind._fields], np.float32)


@pytest.mark.parametrize("discount", [0.5, 0.8])
def test_on_a_chain_of_states_the_values_are_those_worked_by_hand(discount):
    """Two blocks are stuck until a push, and then each comes out at once. A grasp before the push changes nothing.

    In the other chain a cover hides the target. Taking it away leaves one motion, and taking something else, two.
    """
    push, hopeless, first, last = choice(is_push=1), choice(crowded=1), choice(score=1, all_area=1), choice(score=1)
    both = (Clearing, Digging)
    cover, other, target = choice(both, own_cover=1), choice(both, distance=1), choice(both, takes_wanted=1)
    torch.manual_seed(0)
    learner = QLearner(discount, knows_pushes=True)
    learner.clearing += [
        Transition(push, first[None]),
        Transition(hopeless, np.stack([hopeless, push])),
        Transition(first, last[None]),
        Transition(last, None),
    ]
    learner.digging += [Transition(cover, target[None]), Transition(other, np.stack([other, cover]))]
    learner.fit(700, np.random.default_rng(0))
    values, two = learner.target.portable(), 1 + discount
    expected = [1, two, discount * two, discount**2 * two]
    assert values.lifts_of(np.stack([last, first, push, hopeless])) == pytest.approx(expected, abs=0.03)
    assert values.motions_of(np.stack([target, cover, other])) == pytest.approx([1, 2, 3], abs=0.05)


def test_with_a_discount_of_0_a_choice_is_worth_its_score():
    choices = np.stack([choice(score=0.3), choice(is_push=1)])
    assert QLearner(0.0, knows_pushes=True).target.portable().lifts_of(choices) == pytest.approx([0.3, 0])


def seen(*cells):
    """So many of each object."""
    return np.repeat(np.arange(len(cells)), cells)[None]


def test_a_relabelled_episode_has_the_rewards_worked_by_hand():
    """Object 0 is lifted off 1 and 2. A failed grasp then hides 3, and 1 is lifted. Nothing happens to 4."""
    states = [
        TrueState(seen(200, 30, 40, 50, 90), lifted=0, wanted=3),
        TrueState(seen(0, 100, 80, 50, 90), wanted=3),
        TrueState(seen(0, 100, 80, 10, 90), lifted=1),
    ]
    assert targets_in(states) == [3, 1, 0, 2]
    assert relabel(states, 0, cost_of_losing=10) == [(0, -1, True)]
    assert relabel(states, 1, cost_of_losing=10) == [(0, -1, False), (1, -1, False), (2, -1, True)]
    assert relabel(states, 2, cost_of_losing=10) == [(0, -1, False), (1, -1, False)]
    assert relabel(states, 3, cost_of_losing=10) == [(0, -1, False), (1, -11, True)]


@pytest.mark.slow
def test_a_run_learns_values_beside_a_network_that_it_leaves_as_it_was(cli, policy):
    flags = "--pushes --num_envs 1 --scenes_per_epoch 2 --target_num 3 --pile --seq_len 2 --attempts_per_scene 1"
    flags += " --gripper_types parallel_80 --load_checkpoint shipped --iter_per_epoch 0 --min_epsilon 1 --num_vis 0"
    assert cli(f"train --exp a {flags} --discount 0.7 --epoch 4").status == 0
    trained, attempts = Policy.load("a"), list(ReplayBuffer.open("exp/a"))
    assert {each.is_push for each in attempts} == {True, False} and all("owners" in each.labels for each in attempts)
    assert (trained.values.discount, trained.calibration) == (0.7, policy.calibration)
    assert all(map(torch.equal, trained.scorer.parameters(), policy.scorer.parameters()))

    assert cli("train --exp b --pushes --learn_only --load_replay_buffer a --epoch 1 --iter_per_epoch 0").status == 0
    assert Policy.load("b").values.discount == 0.5
    only_pushes = "--pushes --min_score 1 --n_test 1 --seq_len 2 --num_envs 1 --num_cam 3"
    result = cli(f"evaluate --load_checkpoint a {only_pushes} --json result.json --save page").json
    assert (result["motions"], result["pushes"], result["attempts"]) == (2, 2, 0)
    assert "a push of" in Path("page/index.html").read_text()
