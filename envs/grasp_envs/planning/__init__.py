"""Geometry on height maps: how low a tool can go, which grasps and pushes are allowed, and the path to them.

Nothing here is learned. Start reading at `candidates`. Positions are in the height map's own frame, in metres.
"""
