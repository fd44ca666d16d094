from pathlib import Path

import numpy as np
import pytest

from grasp_envs.planning.grid import ActionGrid
from grasp_envs.workers.pool import Pool
from grasping import DepthView
from grasping.evaluation.choosers import learned
from grasping.evaluation.episodes import Protocol, plan_episode, play
from grasping.evaluation.summary import interval, scene_record, summarize
from grasping.flags import WorldFlags
from grasping.stage import Stage

EVALUATE = "evaluate --json result.json --gripper_types parallel_80"


@pytest.fixture(scope="module")
def pool():
    with Pool(1) as pool:
        yield pool


def played(pool, choose, numbers, noise="none", **flags):
    stage, protocol = Stage.of(WorldFlags(gripper_types=("parallel_80",), **flags), "test"), Protocol(0, noise)
    return list(play([plan_episode(stage, protocol, n) for n in numbers], choose, ActionGrid(), protocol, pool, 1))


def test_a_scene_gives_one_record_alone_or_among_others_on_any_number_of_workers(cli, pool, policy):
    flags = "--n_test 3 --target_num 2 --noise sensor"
    one, two = (cli(EVALUATE, flags, f"--num_envs {count}").json for count in (1, 2))
    assert one == two
    (alone,) = played(pool, learned(policy._choose), [2], "sensor", target_num=2)
    assert scene_record(alone) == one["records"][2]
    other = cli(EVALUATE, "--n_test 1 --target_num 2 --seed 1 --num_envs 1 --policy random").json
    assert other["records"][0]["targets"] != one["records"][0]["targets"]


def test_predict_on_the_simulators_frames_returns_the_grasp_that_evaluation_ran(pool, policy, gripper):
    (episode,) = played(pool, learned(policy._choose), [0], "sensor", target_num=2, obstacle_num=1, num_cam=2)
    assert len(episode.steps) == 2
    for number, step in enumerate(episode.steps):
        frames = episode.scene.views(step.poses, number)
        views = [DepthView(f.depth, f.intrinsics, f.T_world_camera, obstacle_mask=f.obstacle_mask) for f in frames]
        assert policy.predict(views, gripper)[0].to_dict() == step.grasp.to_dict()


def test_declining_counts_as_failing(pool):
    result = summarize(
        [scene_record(episode) for episode in played(pool, lambda *_: None, [0], target_num=2, seq_len=3)]
    )
    assert (result["attempts"], result["failures"], result["cleared_rate"]) == (3, {"declined": 3}, 0)


def test_a_scene_ends_early_when_it_is_clear(pool, policy):
    (episode,) = played(pool, learned(policy._choose), [0], target_num=1, seq_len=9)
    assert episode.steps[-1].trial.outcome == "success" and len(episode.steps) < 9


def test_policies_rank_as_they_should_on_the_same_scenes(cli):
    results = [
        cli(EVALUATE, f"--n_test 6 --num_cam 1 --policy {name}").json for name in ("random", "geometric", "learned")
    ]
    assert len({str([record["targets"] for record in result["records"]]) for result in results}) == 1
    random, geometric, shipped = (result["success_rate"] for result in results)
    assert random < 0.35 and geometric > 0.6 and shipped > 0.8
    for result in results:
        assert result["ci95"][0] <= result["success_rate"] <= result["ci95"][1]
        assert sum(row["attempts"] for row in result["by_object"].values()) == result["attempts"]
        assert sum(result["failures"].values()) == result["attempts"] - result["successes"]


def test_piles_selected_grippers_and_random_openings(cli):
    flags = "parallel_40 --mode select_gripper --random_open_scale --pile --seq_len 5 --n_test 1 --num_envs 1"
    result = cli(EVALUATE, flags).json
    assert (result["targets"], result["attempts"]) == (15, 5)
    assert set(result["by_gripper"]) <= {"parallel_40", "parallel_80"}
    assert len({attempt["width"] for attempt in result["records"][0]["attempts"]}) > 1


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
