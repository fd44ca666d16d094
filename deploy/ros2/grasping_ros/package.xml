<?xml version="1.0"?>
<package format="3">
  <name>grasping_ros</name>
  <version>0.1.0</version>
  <description>Grasps from a depth camera. It needs the Python package grasping.</description>
  <maintainer email="maintainers@example.invalid">The grasping project</maintainer>
  <license>MIT</license>

  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>tf2_ros_py</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
