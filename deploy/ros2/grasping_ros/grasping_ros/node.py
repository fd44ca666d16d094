"""Depth or a cloud, and tf, go in. The service `~/predict` returns grasps, and shows them in RViz."""

import json
from collections import deque
from dataclasses import asdict
from typing import Any

import rclpy
import tf2_ros
from geometry_msgs.msg import Point, Pose, PoseArray, Quaternion
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import ColorRGBA, Header
from std_srvs.srv import Trigger
from visualization_msgs.msg import Marker, MarkerArray

from grasping import Grasp, InputError
from grasping.formats import pose_fields
from grasping.ros.messages import pose_of
from grasping.ros.service import Parameters, Service

_LINE_WIDTH = 0.003
_KEPT_FRAMES = 10
"""An image often comes before the tf of its moment, so an older one may be the newest that can be placed."""


class GraspingNode(Node):
    def __init__(self, **options: Any) -> None:
        super().__init__("grasping", **options)
        given = {name: self.declare_parameter(name, default).value for name, default in asdict(Parameters()).items()}
        self._service, self._world = Service(Parameters(**given)), given["world_frame"]
        self._frames: deque[Any] = deque(maxlen=_KEPT_FRAMES)
        self._info: CameraInfo | None = None
        self._tf = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(self._tf, self)
        self.create_subscription(Image, "depth", self._keep_frame, qos_profile_sensor_data)
        self.create_subscription(PointCloud2, "points", self._keep_frame, qos_profile_sensor_data)
        self.create_subscription(CameraInfo, "camera_info", self._keep_info, qos_profile_sensor_data)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._markers = self.create_publisher(MarkerArray, "~/markers", latched)
        self._poses = self.create_publisher(PoseArray, "~/poses", latched)
        self.create_service(Trigger, "~/predict", self._predict)

    def _keep_frame(self, frame: Image | PointCloud2) -> None:
        self._frames.appendleft(frame)

    def _keep_info(self, info: CameraInfo) -> None:
        self._info = info

    def _predict(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        placed = (each for each in self._frames if self._tf.can_transform(*self._lookup(each)))
        frame = next(placed, self._frames[0] if self._frames else None)
        try:
            self._service.check_fresh(frame, self.get_clock().now().nanoseconds * 1e-9)
            T_world_sensor = pose_of(self._tf.lookup_transform(*self._lookup(frame)).transform)
            grasps = self._service.predict(frame, self._info, T_world_sensor)
        except (InputError, tf2_ros.TransformException) as error:
            self._show([])
            response.success, response.message = False, str(error)
            return response
        self._show(grasps)
        response.success, response.message = True, json.dumps(self._service.answer(grasps))
        return response

    def _lookup(self, frame: Any) -> tuple[str, str, Time]:
        return self._world, frame.header.frame_id, Time.from_msg(frame.header.stamp)

    def _show(self, grasps: list[Grasp]) -> None:
        header = Header(frame_id=self._world, stamp=self.get_clock().now().to_msg())
        markers = [Marker(header=header, action=Marker.DELETEALL)]
        for rank, (ends, (r, g, b)) in enumerate(map(self._service.marker, grasps), 1):
            points, colour = [Point(x=x, y=y, z=z) for x, y, z in ends.tolist()], ColorRGBA(r=r, g=g, b=b, a=1.0)
            markers.append(Marker(header=header, id=rank, type=Marker.LINE_LIST, points=points, color=colour))
            markers[-1].scale.x = _LINE_WIDTH
        self._markers.publish(MarkerArray(markers=markers))
        fields = map(pose_fields, grasps)
        poses = [Pose(position=Point(**f["position"]), orientation=Quaternion(**f["orientation"])) for f in fields]
        self._poses.publish(PoseArray(header=header, poses=poses))


def main() -> None:
    rclpy.init()
    try:
        rclpy.spin(GraspingNode())
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
    except (KeyboardInterrupt, ExternalShutdownException):
        pass
    finally:
        rclpy.try_shutdown()
