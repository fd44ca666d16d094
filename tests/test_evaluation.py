"""`grasping evaluate`: how scenes are played, and how their figures are counted."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from scipy.stats import ttest_rel
from support.scenes import capture_of, view

from grasp_envs.planning.candidates import find_candidates
from grasp_envs.sim.episode import Episode
from grasp_envs.sim.scene import Scene
from grasp_envs.workers.pool import Pool
from grasping import DepthView, Policy
from grasping.evaluation.play import Player, Rules, play
from grasping.evaluation.settings import Evaluate
from grasping.evaluation.summary import interval, paired_difference, scene_record, summarize
from grasping.flags import WorldFlags
from grasping.planner.baselines import Chance
from grasping.planner.search import Tool
from grasping.simulators import load_sampler

DECLINING = Policy(SimpleNamespace(score=lambda actions: np.full(len(actions), -np.inf)))
EVALUATE = "evaluate --json result.json --gripper_types parallel_80"


@pytest.fixture(scope="module")
def pool():
    with Pool(1) as pool:
        yield pool


def played(pool, policy, numbers, noise="none", **flags):
    flags = WorldFlags(gripper_types=("parallel_80",), **flags)
    sampler = load_sampler(flags, replace(flags.scene_settings(noise), clear_above=Evaluate().clear_above), "test")
    return list(play([sampler.episode(0, number) for number in numbers], lambda _: policy, Rules(), pool, 1))


def test_a_scene_gives_one_record_alone_or_among_others_on_any_number_of_workers(cli, pool, policy):
    flags = "--n_test 3 --target_num 2 --noise sensor"
    one, two = (cli(EVALUATE, flags, f"--num_envs {count}").json for count in (1, 2))
    assert one == two
    (alone,) = played(pool, policy, [2], "sensor", target_num=2)
    assert scene_record(alone) == one["records"][2]
    other = cli(EVALUATE, "--n_test 1 --target_num 2 --seed 1 --num_envs 1 --policy random").json
    assert other["records"][0]["targets"] != one["records"][0]["targets"]


def test_predict_on_the_simulators_frames_returns_the_grasp_that_evaluation_ran(pool, policy, gripper):
    (episode,) = played(pool, policy, [0], "sensor", target_num=2, obstacle_num=1, num_cam=2)
    assert len(episode.steps) == 2
    for number, step in enumerate(episode.steps):
        frames = episode.scene.views(step.poses, number)
        views = [DepthView(f.depth, f.intrinsics, f.T_world_camera, obstacle_mask=f.obstacle_mask) for f in frames]
        assert policy.predict(views, gripper)[0].to_dict() == step.action.to_dict()


def test_declining_counts_as_failing(pool):
    result = summarize([scene_record(episode) for episode in played(pool, DECLINING, [0], target_num=2, seq_len=3)])
    assert (result["attempts"], result["failures"], result["cleared_rate"]) == (3, {"declined": 3}, 0)


def test_a_scene_ends_early_when_it_is_clear(pool, policy):
    (episode,) = played(pool, policy, [0], target_num=1, seq_len=9)
    assert episode.steps[-1].trial.outcome == "success" and len(episode.steps) < 9


@pytest.mark.slow
def test_policies_rank_as_they_should_on_the_same_scenes(cli):
    results = [
        cli(EVALUATE, f"--n_test 6 --num_cam 1 --policy {name}").json for name in ("random", "geometric", "learned")
    ]
    assert len({str([record["targets"] for record in result["records"]]) for result in results}) == 1
    random, geometric, shipped = (result["success_rate"] for result in results)
    assert random < geometric - 0.2 and geometric > 0.6 and shipped > 0.8


def test_the_summary_counts_as_worked_by_hand():
    def record(number, targets, lost, *attempts):
        keys = ("gripper", "fingers", "object", "outcome")
        return {
            "scene": number,
            "targets": targets,
            "lost": lost,
            "attempts": [dict(zip(keys, a, strict=True)) for a in attempts],
        }

    result = summarize(
        [
            record(1, ["cup", "pen"], ["pen"], ("b", 3, "cup", "slipped"), ("b", 3, "cup", "declined")),
            record(0, ["cup", "can", "pen"], [], ("a", 2, "cup", "success"), ("a", 2, "can", "success")),
        ]
    )
    counts = [
        result[key] for key in ("attempts", "motions", "successes", "success_rate", "targets", "cleared_rate", "lost")
    ]
    assert counts == [4, 3, 2, 0.5, 5, 0.4, 1] and result["failures"] == {"slipped": 1, "declined": 1}
    for key, expected in (("object", {"can": (1, 1), "cup": (1, 3)}), ("fingers", {"2": (2, 2), "3": (0, 2)})):
        assert {name: (row["successes"], row["attempts"]) for name, row in result[f"by_{key}"].items()} == expected


def test_the_random_floor_draws_evenly_from_the_find_candidates(gripper):
    capture, policy = capture_of([view()]), Policy(Chance(np.random.default_rng(0)))
    openings = [gripper.opening(0.04), gripper.opening(0.08)]
    allowed = find_candidates(capture.top, openings, policy.grid.yaws(openings))
    drawn = [policy.choose(capture, [Tool(gripper, openings)])[0] for _ in range(150)]
    assert all(np.linalg.norm(allowed.position - grasp.position, axis=1).min() < 1e-4 for grasp in drawn)
    assert np.mean([grasp.width == 0.04 for grasp in drawn]) == pytest.approx(np.mean(allowed.opening == 0), abs=0.08)


def test_the_policy_selects_the_gripper_that_fits(cli):
    Path("parts").mkdir()
    trimesh.creation.box([0.06] * 3).export("parts/cube.stl")
    flags = "--gripper_types parallel_40 parallel_80 --objects parts --target_num 1 --n_test 2 --num_envs 1"
    in_turns, selected = (cli(EVALUATE, flags, mode).json for mode in ("", "--mode select_gripper"))
    assert [row["successes"] for row in in_turns["by_gripper"].values()] == [0, 1]
    assert (list(selected["by_gripper"]), selected["successes"]) == (["parallel_80"], 2)


def test_a_random_opening_is_the_one_drawn_and_not_the_policys(policy, gripper):
    for seed in range(4):
        episode = Episode(Scene(()), [gripper], 1, np.random.default_rng(seed))
        episode.capture = capture_of([view()])
        (grasp,) = Player(policy, episode, Rules(random_opening=True)).next_job().actions
        drawn = (0.04, 0.05, 0.06, 0.07, 0.08)[np.random.default_rng(seed).integers(5)]
        assert grasp.width == pytest.approx(drawn, abs=1e-4)


def test_a_pile_lies_closer_together_than_the_same_objects_without_its_fence(pool):
    piled, spread = (played(pool, DECLINING, [0], target_num=15, pile=pile, seq_len=1)[0] for pile in (True, False))
    assert [solid.name for solid in piled.scene.solids] == [solid.name for solid in spread.scene.solids]
    reach = [np.mean([np.abs(state[:2]).max() for state in each.steps[0].poses.values()]) for each in (piled, spread)]
    assert reach[0] < reach[1] and WorldFlags(pile=True).targets == 15


def test_adagrasps_flags_are_honoured(cli):
    flags = "--n_test 2 --target_num 1 --num_envs 1 --num_rotations 5 --num_open_scale 1 --max_open_scale 0.9"
    unpolished = Path(__file__).parent / "stored/release_1/policy.pth"  # Its grasps stay on the grid.
    result = cli(EVALUATE, flags, "--model_type adagrasp --category_name train --load_checkpoint", unpolished).json
    attempts = [attempt for record in result["records"] for attempt in record["attempts"]]
    assert [attempt["width"] for attempt in attempts] == pytest.approx([0.072] * 2, abs=1e-4)
    # Yaws are 72° apart, and a search for a tight fit goes on at quarters of that.
    assert [np.sin(10 * attempt["yaw"]) for attempt in attempts] == pytest.approx([0, 0], abs=1e-6)
    assert any(abs(np.sin(8 * attempt["yaw"])) > 0.1 for attempt in attempts)  # That is off the default grid.
    assert all(int(record["targets"][0].split("_")[1]) < 900 for record in result["records"])
    ran = cli(EVALUATE, "--model_type scene_only")
    assert ran.status == 2 and "the checkpoint's is adagrasp" in ran.err


def test_a_comparison_holds_the_rivals_own_result(cli):
    flags = "--n_test 3 --target_num 2 --num_cam 1 --num_envs 1"
    ran = cli(EVALUATE, flags, "--compare random --save out")
    both, alone = ran.json, cli(EVALUATE, flags, "--policy random").json
    assert both["comparison"]["result"]["records"] == alone["records"]
    difference = both["comparison"]["cleared_rate"]["difference"]
    assert difference == pytest.approx(both["cleared_rate"] - alone["cleared_rate"]) and difference > 0
    assert "paired 95% interval" in ran.out and "Against random" in Path("out/index.html").read_text()


def test_the_paired_interval_is_that_of_a_paired_t_test():
    rng = np.random.default_rng(0)
    rival = rng.integers(0, 5, 30)
    own = rival + rng.integers(0, 2, 30)
    found = paired_difference(*(np.column_stack([each, np.full(30, 5)]) for each in (own, rival)))
    assert found["ci95"] == pytest.approx(ttest_rel(own / 5, rival / 5).confidence_interval())


def test_the_page_shows_failures_first_and_replaces_nothing(cli):
    Path("out").mkdir()
    Path("out/index.html").write_text("mine")
    flags = "--gripper_types parallel_40 --policy geometric --n_test 1 --num_envs 1 --save out --json result.json"
    assert 0 < cli("evaluate", flags).json["success_rate"] < 1
    assert Path("out/index.html").read_text() == "mine"
    page = Path("out/index_2.html").read_text()
    assert page.rindex('class="card"') < page.index('class="card success"') and "data:image/gif" in page


def test_the_interval_is_wilsons_and_widens_when_scenes_fail_as_a_whole():
    assert interval([1] * 81 + [0] * 182, [1] * 263) == pytest.approx([0.2553, 0.3662], abs=3e-4)
    together, apart = interval([5] * 18 + [0] * 2, [5] * 20), interval([5] * 10 + [4] * 10, [5] * 20)
    assert np.ptp(together) > 1.8 * np.ptp(apart)
