"""Depth images, clouds, masks and calibration, in the forms that cameras and people save them."""

from grasp_envs.sensing.readers.calibration import read_calibration
from grasp_envs.sensing.readers.clouds import holds_cloud, read_cloud
from grasp_envs.sensing.readers.images import read_image, read_mask
from grasp_envs.sensing.readers.poses import read_pose

__all__ = ["holds_cloud", "read_calibration", "read_cloud", "read_image", "read_mask", "read_pose"]
