<launch>
  <arg name="depth" default="/camera/camera/depth/image_rect_raw"/>
  <arg name="camera_info" default="/camera/camera/depth/camera_info"/>
  <arg name="points" default="points"/>
  <arg name="parameters" default="$(find-pkg-share grasping_ros)/config/tote.yaml"/>

  <node pkg="grasping_ros" exec="node" name="grasping" output="screen">
    <param from="$(var parameters)"/>
    <remap from="depth" to="$(var depth)"/>
    <remap from="camera_info" to="$(var camera_info)"/>
    <remap from="points" to="$(var points)"/>
  </node>
</launch>
