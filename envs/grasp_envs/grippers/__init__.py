"""Grippers as data: read from a file or generated, analysed, and shown to the network. Start at `gripper`."""
