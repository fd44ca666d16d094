"""What requests and answers hold, in metres and radians.

The OpenAPI schema is made from these classes, with their names and the docstrings of the classes and fields. `of`
makes a message from one of our objects, and the `to_` methods turn it back.
"""

import base64
import binascii
import math
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from grasp_envs.errors import InputError, naming, require
from grasp_envs.grasp import Action, Grasp, Push
from grasp_envs.io.point_cloud import PointCloud
from grasp_envs.io.views import MAX_VIEWS, DepthView
from grasp_envs.perception.fixtures import Box
from grasp_envs.perception.height_map import SIZE
from grasp_envs.setup.workspace import Workspace
from grasping.cell import steps
from grasping.planner.search import MIN_SCORE

Vector = tuple[float, float, float]
Matrix = list[list[float]]
_MOST_GRIPPERS = 8  # A decision searches for each gripper, so this bounds the work that one request can ask for.


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def _decoded(text: str, name: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError) as error:
        raise InputError(f"{name} is not Base64: {error}.") from error


# The parts of requests


class Array(Message):
    dtype: Literal["uint8", "uint16", "float32", "float64"]
    shape: Annotated[list[Annotated[int, Field(gt=0, lt=2**31)]], Field(min_length=1, max_length=3)]
    data: str
    """Base64 of the little-endian values, row by row."""

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        values = np.ascontiguousarray(array.view(np.uint8) if array.dtype == bool else array)
        dtype: Any = values.dtype.name
        return cls(dtype=dtype, shape=list(values.shape), data=base64.b64encode(values.data).decode())

    def to_array(self) -> np.ndarray:
        data = _decoded(self.data, "an array's data")
        needed = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        require(len(data) == needed, f"{self.dtype} of shape {self.shape} takes {needed} bytes, not {len(data)}.")
        return np.frombuffer(data, np.dtype(self.dtype).newbyteorder("<")).reshape(self.shape)


class View(Message):
    """A depth image with its intrinsics, or points. The fields are those of `DepthView` and `PointCloud`."""

    depth: Array | None = None
    intrinsics: Matrix | None = None
    depth_scale: float | None = None
    distortion: list[float] | None = None
    distortion_model: str = "plumb_bob"
    points: Array | None = None
    viewpoint: Vector = (0, 0, 0)
    pose: Matrix | None = None
    """T_world_camera or T_world_cloud."""
    is_level: bool = True
    """False if z need not be up in the frame that `pose` leads to. The table is then searched for."""
    target_mask: Array | None = None
    obstacle_mask: Array | None = None
    fit_scale: bool = False

    @classmethod
    def of(cls, view: DepthView) -> Self:
        """Encode a view. Its depth goes as 16-bit integers where that loses nothing, which halves its size."""
        scale = np.float32(view.depth_scale)
        units = np.rint(view.depth / scale).clip(0, np.iinfo(np.uint16).max - 1).astype(np.uint16)
        is_whole = np.array_equal(units * scale, view.depth)
        return cls(
            depth=Array.of(units if is_whole else view.depth),
            depth_scale=view.depth_scale if is_whole else None,
            intrinsics=view.intrinsics.tolist(),
            pose=view.T_world_camera.tolist(),
            is_level=view.is_posed,
            target_mask=None if view.target_mask is None else Array.of(view.target_mask),
            obstacle_mask=None if view.obstacle_mask is None else Array.of(view.obstacle_mask),
            fit_scale=view.fit_scale,
        )

    def to_view(self) -> DepthView:
        masks = {"target_mask": self.target_mask, "obstacle_mask": self.obstacle_mask}
        options: dict[str, Any] = {name: mask.to_array() for name, mask in masks.items() if mask}
        options["fit_scale"] = self.fit_scale
        view: DepthView
        if self.points and not self.depth:
            view = PointCloud(self.points.to_array(), self.pose, viewpoint=self.viewpoint, **options)
        elif self.depth and self.intrinsics and not self.points:
            options |= {"distortion": self.distortion, "distortion_model": self.distortion_model}
            view = DepthView(self.depth.to_array(), self.intrinsics, self.pose, self.depth_scale, **options)
        else:
            raise InputError("a view holds either depth and intrinsics, or points.")
        view.is_posed &= self.is_level
        return view


class Area(Message):
    """The arguments of `Workspace`."""

    center: Vector = (0.0, 0.0, 0.0)
    size: float | tuple[float, float] = SIZE
    yaw: float = 0.0
    fixtures: list[Box] = []
    clear_above: float | None = None
    inside: Box | None = None


class Bin(Message):
    """As for `Workspace.bin`."""

    center: Vector
    size: Vector
    wall: float = 0.006
    yaw: float = 0.0
    fixtures: list[Box] = []
    clear_above: float | None = None


# Requests


class Where(Message):
    """A workspace, in one of three forms."""

    workspace: Area | None = None
    bin: Bin | None = None
    saved_workspace: str | None = None
    """Base64 of a file that `Workspace.save` wrote. With none of these three, the server's --workspace_file counts."""

    def to_workspace(self) -> Workspace | None:
        given = [each for each in (self.workspace, self.bin, self.saved_workspace) if each is not None]
        require(len(given) <= 1, "give only one of workspace, bin and saved_workspace.")
        if self.saved_workspace is not None:
            with naming("saved_workspace"):
                return Workspace.from_bytes(_decoded(self.saved_workspace, "it"))
        if self.bin:
            return Workspace.bin(**dict(self.bin))
        return Workspace(**dict(self.workspace)) if self.workspace else None


# These are the fields that a prediction and a new picker share.
class Job(Where):
    grippers: Annotated[list[str], Field(min_length=1, max_length=_MOST_GRIPPERS)]
    """Each is one of the names that /grippers lists."""
    max_tilt: float = 0.0
    min_score: float = MIN_SCORE
    clearance: float = 0.0


class Views(Message):
    views: Annotated[list[View], Field(min_length=1, max_length=MAX_VIEWS)]


class Predict(Job, Views):
    top_k: int = 1


class NewPicker(Job):
    pushes: bool = False
    dig: bool = False
    asks_reachable: bool = False
    """Then `next` may answer with a `question`, as often as it needs to."""


class NewCell(Message):
    """The arguments of `Cell`, for the server's --arm. Those that are left out have its defaults."""

    source: Where = Where()
    destination: Where
    fixtures: list[Box] = []
    speed: float | None = None
    home: list[float] | dict[str, float] | None = None
    max_tilt: float | None = None
    min_score: float | None = None
    clearance: float | None = None
    pushes: bool = False
    dig: bool = False


class ArmState(Message):
    joints: list[float] | dict[str, float]
    """In the order of the cell's `joint_names`, or by name."""


class Stop(ArmState):
    step_name: str
    """The step that ended on contact."""


class Situation(Views, ArmState):
    pass


class Reachable(Message):
    number: int
    reachable: StrictBool


class Report(Message):
    number: int
    success: StrictBool


# Answers


class Motion(Message):
    """A `Grasp`, or a `Push` if it has a displacement."""

    position: Vector
    yaw: float
    width: float
    score: float
    gripper: str
    joints: dict[str, float]
    T_world_base: Matrix
    T_world_pregrasp: Matrix
    quaternion: list[float]
    approach: Vector
    standoff: float
    warnings: list[str]
    displacement: Vector | None = None
    joints_closed: dict[str, float] | None = None
    uncertainty: float | None = None
    outcomes: dict[str, float] = {}
    clears_way: bool = False
    held: Box | None = None

    @classmethod
    def of(cls, action: Action) -> Self:
        return cls(**action.to_dict())

    def to_action(self) -> Any:
        kind: Any = Push if self.displacement else Grasp
        values = {field.name: getattr(self, field.name) for field in fields(kind)}
        values["warnings"] = tuple(self.warnings)
        for name in values.keys() & {"position", "T_world_base", "approach", "displacement"}:
            values[name] = np.array(values[name])
        return kind(**values)


class Prediction(Message):
    grasps: list[Motion]
    reason: str | None
    warnings: list[str]


class PickerMade(Message):
    picker: str


class Step(Message):
    question: Motion | None = None
    """Can the arm reach this? The decision goes on with the answer to /reachable."""
    action: Motion | None = None
    number: int = 0
    """The number of this step, which a report or an answer names."""
    reason: str | None = None
    left: list[Box] = []
    """With a reason: the things that remain, and the patches of floor that were not seen."""
    warnings: list[str] = []
    motions_needed: float | None = None


class CellMade(Message):
    cell: str
    joint_names: list[str]


class Move(Message):
    """One step of a plan."""

    name: str
    times: list[float]
    positions: Matrix
    hand: dict[str, float]
    suction: bool
    max_force: float | None = None

    @classmethod
    def of(cls, step: steps.Step) -> Self:
        return cls(**step.to_dict())

    def to_step(self) -> steps.Step:
        times, positions = np.array(self.times), np.array(self.positions)
        return steps.Step(self.name, times, positions, self.hand, self.suction, self.max_force)


class Plan(Message):
    """With no grasp, it has a reason."""

    number: int
    """What a report names."""
    grasp: Motion | None = None
    steps: list[Move] = []
    reason: str | None = None
    left: list[Box] = []
    warnings: list[str] = []


class Refusal(Message):
    detail: str
    """The cause."""


class Reported(Message):
    was_new: bool
    """False for a report that had come before."""
