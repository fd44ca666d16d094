"""The node listens to depth images or clouds, and to tf. Its service `~/predict` returns and publishes grasps."""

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

_LINE_WIDTH = 0.003  # [m] The thickness of a grasp's lines in RViz.
# An image often comes before the tf of its moment, so an older one may be the newest that can be placed.
_KEPT_IMAGES = 10


class GraspingNode(Node):
    def __init__(self, **options: Any) -> None:
        super().__init__("grasping", **options)
        given = {name: self.declare_parameter(name, default).value for name, default in asdict(Parameters()).items()}
        self._service = Service(Parameters(**given), self.resolve_topic_name("depth"))
        self._world_frame = given["world_frame"]
        self._images: deque[Any] = deque(maxlen=_KEPT_IMAGES)  # Depth images or clouds, newest first.
        self._info: CameraInfo | None = None
        self._tf = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(self._tf, self)
        self.create_subscription(Image, "depth", self._keep_image, qos_profile_sensor_data)
        self.create_subscription(PointCloud2, "points", self._keep_image, qos_profile_sensor_data)
        self.create_subscription(CameraInfo, "camera_info", self._keep_info, qos_profile_sensor_data)
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._markers = self.create_publisher(MarkerArray, "~/markers", latched)
        self._poses = self.create_publisher(PoseArray, "~/poses", latched)
        self.create_service(Trigger, "~/predict", self._predict)

    def _keep_image(self, image: Image | PointCloud2) -> None:
        self._images.appendleft(image)

    def _keep_info(self, info: CameraInfo) -> None:
        self._info = info

    def _predict(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        image = self._choose_image()
        try:
            self._service.check_fresh(image, self.get_clock().now().nanoseconds * 1e-9)
            T_world_sensor = pose_of(self._tf.lookup_transform(*self._tf_query(image)).transform)
            grasps = self._service.predict(image, self._info, T_world_sensor)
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
            if self._tf.can_transform(*self._tf_query(image)):
                return image
        return self._images[0] if self._images else None

    def _tf_query(self, image: Any) -> tuple[str, str, Time]:
        return self._world_frame, image.header.frame_id, Time.from_msg(image.header.stamp)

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
