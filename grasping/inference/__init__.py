"""From a scene to grasps: the search over allowed actions, the baselines, and `Policy`."""
