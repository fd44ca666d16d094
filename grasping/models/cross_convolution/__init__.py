"""The architecture `cross-convolution-1`, with every constant that it acts by.

It is frozen: checkpoints of it exist, and must act as they did. A change belongs in a new architecture.
"""
