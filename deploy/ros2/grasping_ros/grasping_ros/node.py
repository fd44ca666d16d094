"""The node listens to depth images or clouds, and to tf. Its service `~/predict` returns and publishes grasps."""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import rclpy
import tf2_ros
from geometry_msgs.msg import Point, Pose, PoseArray, Quaternion
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.parameter import Parameter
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

_LINE_WIDTH = 0.003  # [m] The thickness of a grasp's lines in RViz.
# An image often comes before the tf of its moment, so an older one may be the newest that can be placed.
_KEPT_IMAGES = 10


class GraspingNode(Node):
    def __init__(self, **options: Any) -> None:
        super().__init__("grasping", **options)
        # With a fixed type, ROS would refuse `yaw:=1` for not being 1.0. `Parameters` checks the types instead.
        given = {
            name: self.declare_parameter(name, default, ParameterDescriptor(dynamic_typing=True)).value
            for name, default in asdict(Parameters()).items()
        }
        self._service = Service(Parameters().changed(given), self.resolve_topic_name("depth"))
        self.add_on_set_parameters_callback(self._apply)
        self._images: deque[Any] = deque(maxlen=_KEPT_IMAGES)  # Depth images or clouds, newest first.
        self._info: CameraInfo | None = None
        self._tf = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(self._tf, self)
        self._subscribe(Image, "depth", self._keep_image)
        self._subscribe(PointCloud2, "points", self._keep_image)
        self._subscribe(CameraInfo, "camera_info", self._keep_info)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._markers = self.create_publisher(MarkerArray, "~/markers", latched)
        self._poses = self.create_publisher(PoseArray, "~/poses", latched)
        self.create_service(Trigger, "~/predict", self._predict)

    def _subscribe(self, kind: type, topic: str, keep: Callable[[Any], None]) -> None:
        """A best-effort subscription loses large single frames, and a reliable one hears no best-effort camera."""
        unwarned = SubscriptionEventCallbacks(use_default_callbacks=False)
        for quality in (qos_profile_sensor_data, QoSProfile(depth=_KEPT_IMAGES)):
            self.create_subscription(kind, topic, keep, quality, event_callbacks=unwarned)

    def _apply(self, changes: list[Parameter]) -> SetParametersResult:
        """Work by the new values from now on, or refuse them and change nothing."""
        try:
            parameters = self._service.parameters.changed({each.name: each.value for each in changes})
            self._service = Service(parameters, self.resolve_topic_name("depth"))
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _keep_image(self, image: Image | PointCloud2) -> None:
        """The two subscriptions may each bring the same image, and not in step."""
        for number, kept in enumerate(self._images):
            if type(kept) is type(image) and kept.header == image.header:
                self._images[number] = image
                return
        self._images.appendleft(image)

    def _keep_info(self, info: CameraInfo) -> None:
        self._info = info

    def _predict(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        image = self._choose_image()
        try:
            self._service.check_fresh(image, self.get_clock().now().nanoseconds * 1e-9)
            grasps = self._service.predict(image, self._info, partial(self._look_up, image))
        except (InputError, tf2_ros.TransformException) as error:
            self._publish([])
            response.success = False
            response.message = str(error)
            return response
        self._publish(grasps)
        response.success = True
        response.message = json.dumps(self._service.answer(grasps))
        return response

    def _choose_image(self) -> Any:
        """Take the newest image that tf can place, or else the newest of all, so that tf says what is missing."""
        for image in self._images:
            if self._tf.can_transform(self._world_frame, image.header.frame_id, Time.from_msg(image.header.stamp)):
                return image
        return self._images[0] if self._images else None

    def _look_up(self, image: Any, target: str, source: str) -> np.ndarray:
        return pose_of(self._tf.lookup_transform(target, source, Time.from_msg(image.header.stamp)).transform)

    @property
    def _world_frame(self) -> str:
        return self._service.parameters.world_frame

    def _publish(self, grasps: list[Grasp]) -> None:
        header = Header(frame_id=self._world_frame, stamp=self.get_clock().now().to_msg())
        markers = [Marker(header=header, action=Marker.DELETEALL)]
        poses = []
        for rank, grasp in enumerate(grasps, 1):
            ends, (red, green, blue) = self._service.marker(grasp)
            marker = Marker(header=header, id=rank, type=Marker.LINE_LIST)
            marker.points = [Point(x=x, y=y, z=z) for x, y, z in ends.tolist()]
            marker.color = ColorRGBA(r=red, g=green, b=blue, a=1.0)
            marker.scale.x = _LINE_WIDTH
            markers.append(marker)
            fields = pose_fields(grasp)
            poses.append(Pose(position=Point(**fields["position"]), orientation=Quaternion(**fields["orientation"])))
        self._markers.publish(MarkerArray(markers=markers))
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
