"""The simulator. Start reading at `episode`, which plays a scene by sending `jobs` to the physics.

A job builds a `world` from a `scene`, mounts a `hand` or a `cup` on the `arm`, and runs a `trial` for each action.
Only `bullet` imports pybullet, and only when a client is made.
"""
