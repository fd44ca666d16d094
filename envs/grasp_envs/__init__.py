"""The world that `grasping` learns in: cameras, grippers, objects, physics and workers. It never imports torch.

Importing it registers the Gymnasium environment `grasp_envs/Grasp-v0`.
"""

from importlib.util import find_spec

if find_spec("gymnasium"):  # The light install has no simulator, and so no use for it.
    import gymnasium

    gymnasium.register("grasp_envs/Grasp-v0", entry_point="grasp_envs.gym:GraspEnv")
