"""Attempts on disk. Nothing here needs torch or pybullet."""
