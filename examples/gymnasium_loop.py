"""Grasp the highest target cell at a random yaw, through the Gymnasium interface."""

import gymnasium
import numpy as np

env = gymnasium.make("grasp_envs:grasp_envs/Grasp-v0", gripper_types="parallel_80", target_num=3)
observation, _ = env.reset(seed=0)
rng, rewards = np.random.default_rng(0), []

for _ in range(6):
    height, is_target = observation["scene"][:2]
    row, column = np.unravel_index((height * is_target).argmax(), height.shape)
    x, y = ((np.array([column, row]) + 0.5) * 0.002 - 0.192) / 0.16  # 2 mm cells; ±1 is ±16 cm.
    action = np.array([x, y, rng.uniform(-1, 1), 1], np.float32).clip(-1, 1)
    observation, reward, terminated, truncated, info = env.step(action)
    rewards.append(reward)
    if terminated or truncated:
        observation, _ = env.reset()

env.close()
print(f"{sum(rewards):.0f} successes in {len(rewards)} attempts")
