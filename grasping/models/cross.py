"""The cross convolution of a scene's encoding with a gripper's, at the allowed actions alone."""

import numpy as np

from grasp_envs.kernels import kernel


@kernel(fastmath=True)
def cross_convolve(
    scenes: np.ndarray, kernels: np.ndarray, scene: np.ndarray, opening: np.ndarray, corners: np.ndarray
) -> np.ndarray:
    """(N, C): each action's kernel times the window of its scene that begins at its corner, summed channel by channel.

    Few cells hold an allowed action, so this is several times faster than sliding the kernels over everything.
    """
    _, side, _, channels = kernels.shape
    scene_rows, kernel_rows = scenes.reshape(*scenes.shape[:2], -1), kernels.reshape(len(kernels), side, -1)
    cross, sums = np.zeros((len(scene), channels), np.float32), np.empty(side * channels, np.float32)
    for i in range(len(scene)):
        x, y = corners[i]
        sums[:] = 0
        for row in range(side):
            seen, weights = scene_rows[scene[i], y + row, x * channels :], kernel_rows[opening[i], row]
            for j in range(side * channels):
                sums[j] += seen[j] * weights[j]
        for column in range(side):
            for channel in range(channels):
                cross[i, channel] += sums[column * channels + channel]
    return cross
