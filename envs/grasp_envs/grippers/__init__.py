"""Grippers as data: read from URDF, inferred, generated, and shown to the network."""
