import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import FrameStackObservation

from grasp_envs.gym import DiscreteGrasps
from grasping import InputError

NAME, SMALL = "grasp_envs/Grasp-v0", {"gripper_types": "parallel_80", "target_num": 2, "num_cam": 1}


def test_it_passes_gymnasiums_checker_and_renders():
    with gymnasium.make(NAME, render_mode="rgb_array", **SMALL) as env:
        check_env(env.unwrapped)
        check_env(DiscreteGrasps(env))
        env.reset(seed=0)
        assert env.render().shape == (240, 320, 3) and env.render().std() > 5
        with pytest.raises(InputError, match="from -1 to 1"):
            env.step(np.array([2, 0, 0, 0], np.float32))


def test_vectors_of_stacked_discrete_environments_work():
    wrappers = [DiscreteGrasps, lambda env: FrameStackObservation(env, 3)]
    envs = gymnasium.make_vec(NAME, 2, "async", {"context": "fork"}, wrappers, **SMALL)
    envs.reset(seed=0)
    for _ in range(3):
        observations, rewards, *_ = envs.step(envs.action_space.sample())
    envs.close()
    assert observations["scene"].shape == (2, 3, 4, 192, 192) and rewards.shape == (2,)


def test_evaluations_grasps_have_the_same_outcomes_here(cli):
    flags = "--gripper_types parallel_80 --target_num 2 --num_cam 1 --n_test 2 --num_envs 1 --seed 4 --json result.json"
    result = cli("evaluate --policy geometric", flags).json
    assert result["successes"] > 0
    with gymnasium.make(NAME, split="test", **SMALL) as env:
        for record in result["records"]:
            env.reset(seed=4 if record["scene"] == 0 else None)
            for attempt in record["attempts"]:
                x, y, _ = attempt["position"]
                action = [x / 0.16, y / 0.16, attempt["yaw"] / np.pi, attempt["width"] / 0.02 - 3]
                _, reward, is_clear, is_over, info = env.step(np.array(action))
                assert (info["outcome"], reward) == (attempt["outcome"], attempt["outcome"] == "success")
                assert info["position"] == pytest.approx(attempt["position"], abs=0.001)
            assert is_clear or is_over


def test_the_discrete_grid_spans_the_actions():
    env = DiscreteGrasps(gymnasium.make(NAME, **SMALL), cells=4, rotations=4, openings=2)
    assert env.action(0).tolist() == [-0.75, -0.75, 0, -1]
    assert env.action(1 * 64 + 1 * 16 + 2 * 4 + 3).tolist() == [0.75, 0.25, 0.5, 1]
