"""The world that `grasping` learns in: cameras, grippers, objects, physics and workers. It never imports torch.

Importing it registers the Gymnasium environment `grasp_envs/Grasp-v0`.
"""

import gymnasium

gymnasium.register("grasp_envs/Grasp-v0", entry_point="grasp_envs.gym:GraspEnv")
