"""A ROS 2 node around `grasping.ros.service`."""
