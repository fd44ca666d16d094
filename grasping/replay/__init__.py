"""Attempts on disk. Nothing here needs torch or pybullet.

Start with `store`, the buffer that training samples from. It keeps a `folder` of `shards`. `logbook` is the public
way to log a robot's attempts, and `datasets` holds what the `grasping replay` commands do.
"""
