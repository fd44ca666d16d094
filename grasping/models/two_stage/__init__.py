"""The architecture `two-stage-1`.

A light, fully convolutional network scores every allowed action. A larger one then looks again at the best hundred,
each in its own frame. Only `model` imports torch, to learn. Acting runs the same layers in numpy.

Read `network` first. `inputs` makes what it sees, `coarse` runs the first stage over a whole scene, `shortlist` picks
what the second looks at, and `acting` puts these together.
"""
