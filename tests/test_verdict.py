"""A run that loaded a policy says whether it beats it."""

from pathlib import Path

import numpy as np
import pytest
from support.processes import SMALL, metrics

from grasping.training.verdict import Duel, verdict_of_duels, verdict_of_scores


def duels(own, loaded, count=400):
    draws = np.random.default_rng(0).random((count, 2))
    return [Duel(2**62 + number // 4, int(a < own), int(b < loaded)) for number, (a, b) in enumerate(draws)]


@pytest.mark.parametrize(
    ("own", "loaded", "words"),
    [(0.9, 0.6, "It is better than"), (0.6, 0.9, "It is worse than"), (0.7, 0.7, "not clearly better or worse")],
)
def test_a_verdict_claims_only_what_its_interval_allows(own, loaded, words):
    verdict = verdict_of_duels(duels(0, 1) + duels(own, loaded))  # The earlier half does not count.
    assert words in verdict and "In 400 new states" in verdict and "paired 95% interval" in verdict


def test_a_few_ties_do_not_prove_that_there_is_no_gain():
    """One of seven pairs is 14.3 points, and Student's t for six degrees of freedom is 2.447."""
    assert "interval -35.0 to +35.0" in verdict_of_duels([Duel(number, 1, 1) for number in range(14)])


def test_many_duels_in_a_few_scenes_give_no_verdict():
    assert "too short" in verdict_of_duels([Duel(number % 3, 1, 0) for number in range(500)])


def test_held_out_attempts_give_a_verdict_on_the_scores():
    held = np.arange(100) % 2
    verdict = verdict_of_scores(np.arange(100) // 5, held, 0.1 + 0.8 * held, np.full(100, 0.5))
    assert "better than" in verdict and "error of 1.0%, and that policy's 25.0%: a gain of +24.0 points" in verdict


def test_fine_tuning_plays_duels_and_its_report_shows_the_baseline_also_after_resuming(cli):
    assert cli("train", SMALL, "--load_checkpoint shipped --epoch 4 --seq_len 1 --labelled_scenes 0").status == 0
    ran = cli("train --exp run --resume --epoch 16")
    rows = [row for row in metrics() if "loaded_best_reward" in row]
    assert rows[0]["epoch"] <= 4 < rows[-1]["epoch"] and np.mean([row["loaded_best_reward"] for row in rows]) > 0.5
    page = Path("exp/run/visualization/index.html").read_text()
    for text in (ran.out, page):
        assert "the policy that it started from. In " in text
    assert "its start" in page


def test_learning_offline_is_judged_on_held_out_attempts(cli, random_attempts):
    flags = "--learn_only --epoch 1 --iter_per_epoch 2 --load_checkpoint shipped --load_replay_buffer"
    ran = cli("train --exp run", flags, random_attempts)
    (row,) = metrics()
    assert "it beats the policy that it started from" in ran.out or "held-out attempts, its scores" in ran.out
    assert row["loaded_validation_loss"] == pytest.approx(row["validation_loss"], abs=0.05)
    assert row["loaded_validation_loss"] != row["validation_loss"]


def test_a_run_from_scratch_has_nothing_to_beat(finished_run):
    assert "started from" not in (finished_run.parents[1] / "output.txt").read_text()
