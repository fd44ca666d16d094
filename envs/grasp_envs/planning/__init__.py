"""Geometry on observations: how low a gripper can go, and what its fingers would meet. Not used by workers."""
