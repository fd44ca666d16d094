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
        return (target, source) == ("base_link", "camera")

    def lookup_transform(self, *arguments):
        if not self.can_transform(*arguments):
            raise LookupError(f"{arguments[1]} does not exist")
        parts = zip(("xyzw", "xyz"), (Rotation.from_matrix(POSE[:3, :3]).as_quat(), POSE[:3, 3]), strict=True)
        rotation, translation = (SimpleNamespace(**dict(zip(*each, strict=True))) for each in parts)
        return SimpleNamespace(transform=SimpleNamespace(rotation=rotation, translation=translation))


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "ROS would multicast beyond this machine"
    sys.modules["tf2_ros"] = SimpleNamespace(Buffer=Buffer, TransformListener=slice, TransformException=LookupError)
    import rclpy
    from grasping_ros.node import GraspingNode
    from rclpy.executors import SingleThreadedExecutor
    from sensor_msgs.msg import CameraInfo, Image
    from std_srvs.srv import Trigger
    from visualization_msgs.msg import MarkerArray

    rclpy.init(args=["--ros-args", "-p", "top_k:=2", "-p", "max_age:=60.0", "-p", "workspace:=[0.01, 0.0, 0.0]"])
    robot, executor, shown = rclpy.create_node("robot"), SingleThreadedExecutor(), []
    executor.add_node(robot)
    executor.add_node(GraspingNode())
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
    config = Path(__file__).parents[2] / "deploy/ros2/grasping_ros/config/tote.yaml"
    namespaced = GraspingNode(namespace="cell_1", cli_args=["--ros-args", "--params-file", str(config)])
    results = {"answers": answers, "markers": lines, "namespaced_bin": list(namespaced.get_parameter("bin").value)}
    Path("node.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
