"""The ROS 2 node with a camera and a caller. It refuses to run where there is any network but loopback.

These builds of ROS have no tf2, so a stand-in knows the one transform.
"""

import json
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.spatial.transform import Rotation

from support.scenes import POSE, K, render


class Buffer:
    def can_transform(self, target, source, _):
        return (target, source) in {("base_link", "camera"), ("base_link", "base_link")}

    def lookup_transform(self, target, source, time):
        if not self.can_transform(target, source, time):
            raise LookupError(f"{source} does not exist")
        T = POSE if source == "camera" else np.eye(4)
        parts = zip(("xyzw", "xyz"), (Rotation.from_matrix(T[:3, :3]).as_quat(), T[:3, 3]), strict=True)
        rotation, translation = (SimpleNamespace(**dict(zip(*each, strict=True))) for each in parts)
        return SimpleNamespace(transform=SimpleNamespace(rotation=rotation, translation=translation))


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "ROS would multicast beyond this machine"
    sys.modules["tf2_ros"] = SimpleNamespace(Buffer=Buffer, TransformListener=slice, TransformException=LookupError)
    import rclpy
    from grasping_ros.node import GraspingNode
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.parameter import Parameter
    from rclpy.qos import qos_profile_sensor_data
    from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField
    from std_msgs.msg import Header
    from std_srvs.srv import Trigger
    from visualization_msgs.msg import MarkerArray

    rclpy.init(args=["--ros-args", "-p", "top_k:=2", "-p", "max_age:=60", "-p", "workspace:=[0.01, 0.0, 0.0]"])
    robot, executor, shown = rclpy.create_node("robot"), SingleThreadedExecutor(), []
    executor.add_node(robot)
    executor.add_node(node := GraspingNode())
    images, infos = robot.create_publisher(Image, "depth", 1), robot.create_publisher(CameraInfo, "camera_info", 1)
    robot.create_subscription(MarkerArray, "grasping/markers", shown.append, 10)
    service = robot.create_client(Trigger, "grasping/predict")
    assert service.wait_for_service(30)

    def call(frame=None):
        for _ in range(10 if frame else 0):
            data = np.rint(render()[0] * 1000).astype("<u2").tobytes()
            image = Image(height=480, width=640, encoding="16UC1", step=1280, data=data)
            image.header.frame_id, image.header.stamp = frame, robot.get_clock().now().to_msg()
            images.publish(image)
            infos.publish(CameraInfo(height=480, width=640, k=K.ravel()))
            spin(0.05)
        executor.spin_until_future_complete(future := service.call_async(Trigger.Request()), 120)
        return future.result().success, future.result().message

    def spin(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            executor.spin_once(0.01)

    answers = [call(), call("elsewhere"), call("camera")]
    spin(1)
    lines = [[(point.x, point.y, point.z) for point in marker.points] for marker in shown[-1].markers]

    def has_arrived(publisher):
        """Publish one large frame, once."""
        image = Image(height=720, width=1280, encoding="32FC1", step=5120, data=bytes(720 * 5120))
        image.header.frame_id = f"frame_{time.monotonic_ns()}"
        image.header.stamp = robot.get_clock().now().to_msg()
        publisher.publish(image)
        end = time.monotonic() + 10
        while node._images[0].header != image.header and time.monotonic() < end:
            spin(0.02)
        return node._images[0].header == image.header

    arrived = [has_arrived(images) for _ in range(8)]
    hasty = robot.create_publisher(Image, "depth", qos_profile_sensor_data)
    spin(1)
    for _ in range(10):
        hasty.publish(Image(height=1, width=1, header=Header(frame_id="hasty")))
        spin(0.05)
    arrived.append(node._images[0].header.frame_id == "hasty")

    changes = [("gripper", "parallel_140"), ("yaw", 1), ("gripper", "missing"), ("top_k", 1.5), ("max_tilt", 90)]
    changed = [node.set_parameters([Parameter(name, value=value)])[0] for name, value in changes]
    answers.append(call("camera"))

    rows, columns = np.indices((480, 640))[:, ::2, ::2]
    points = np.dstack([columns, rows, np.ones(rows.shape)]) @ np.linalg.inv(K).T * render()[0][::2, ::2, None]
    cloud = PointCloud2(height=240, width=320, point_step=12, row_step=12 * 320)
    cloud.fields = [PointField(name=name, offset=4 * i, datatype=7, count=1) for i, name in enumerate("xyz")]
    cloud.data = (points @ POSE[:3, :3].T + POSE[:3, 3]).astype("<f4").tobytes()
    cloud.header.frame_id, cloud.header.stamp = "base_link", robot.get_clock().now().to_msg()
    clouds = robot.create_publisher(PointCloud2, "points", 1)
    spin(1)
    clouds.publish(cloud)
    spin(1)
    answers.append(call())
    node.set_parameters([Parameter("camera_frame", value="camera")])
    answers.append(call())

    config = Path(__file__).parents[2] / "deploy/ros2/grasping_ros/config/tote.yaml"
    namespaced = GraspingNode(namespace="cell_1", cli_args=["--ros-args", "--params-file", str(config)])
    results = {"answers": answers, "markers": lines, "namespaced_bin": list(namespaced.get_parameter("bin").value)}
    results |= {"arrived": arrived, "changed": [each.successful or each.reason for each in changed]}
    Path("node.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
