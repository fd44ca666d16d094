"""Shapes and frames: convex pieces, meshes, URDF files and ray casting."""
