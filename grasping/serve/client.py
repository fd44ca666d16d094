"""`Client` does what `Policy.predict`, `Picker` and `Cell` do, by asking a server that `grasping serve` runs."""

import base64
import contextlib
import json
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from grasp_envs.errors import InputError, require
from grasp_envs.grasp import Action
from grasp_envs.io.views import DepthView, as_numbers
from grasp_envs.perception.fixtures import Box
from grasp_envs.setup.workspace import Workspace, as_views
from grasping.cell.running import Joints, Runner, Views
from grasping.cell.steps import Plan, Step
from grasping.planner.policy import Grasps
from grasping.planner.search import MIN_SCORE
from grasping.replay.logbook import outcome_of
from grasping.serve import messages


class Client:
    """Calls a server. A gripper is given by a name that the server knows.

    Bad input raises `InputError`. A server that is not reached, or cannot write its log, raises `OSError`.
    """

    def __init__(self, url: str = "http://127.0.0.1:8000", token: str | None = None, timeout: float = 120.0) -> None:
        require(url.startswith(("http://", "https://")), f"the server's address must start with http://, unlike {url}.")
        self._url = url.rstrip("/")
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        # A robot's server is on its own network, so any proxy that the environment names is bypassed.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def predict(
        self,
        views: DepthView | Sequence[DepthView],
        gripper: str | Sequence[str],
        workspace: Workspace | None = None,
        top_k: int = 1,
        *,
        max_tilt: float = 0.0,
        min_score: float = MIN_SCORE,
        clearance: float = 0.0,
    ) -> Grasps:
        job = _job(gripper, workspace, max_tilt=max_tilt, min_score=min_score, clearance=clearance)
        sent = messages.Predict(views=_encoded(views), top_k=top_k, **job)
        answer = messages.Prediction(**self.request("POST", "/predict", sent))
        grasps = Grasps((each.to_action() for each in answer.grasps), answer.reason)
        grasps.warnings = answer.warnings
        return grasps

    def picker(
        self,
        gripper: str | Sequence[str],
        workspace: Workspace | None = None,
        *,
        max_tilt: float = 0.0,
        min_score: float = MIN_SCORE,
        clearance: float = 0.0,
        reachable: Callable[[Any], object] | None = None,
        pushes: bool = False,
        dig: bool = False,
    ) -> "RemotePicker":
        job = _job(gripper, workspace, max_tilt=max_tilt, min_score=min_score, clearance=clearance)
        sent = messages.NewPicker(pushes=pushes, dig=dig, asks_reachable=reachable is not None, **job)
        return RemotePicker(self, self.request("POST", "/pickers", sent)["picker"], reachable)

    def cell(self, source: Workspace | None, destination: Workspace, **options: Any) -> "RemoteCell":
        """A `Cell` for the server's arm, with its options but for `log` and `reachable`."""
        unknown = options.keys() - messages.NewCell.model_fields.keys()
        require(not unknown, f"a cell on a server has no option {', '.join(sorted(unknown))}.")
        if options.get("home") is not None:
            options["home"] = _plain(options["home"])
        sent = messages.NewCell(source=_where(source), destination=_where(destination), **options)
        return RemoteCell(self, messages.CellMade(**self.request("POST", "/cells", sent)))

    def request(self, method: str, path: str, message: BaseModel | None = None) -> Any:
        """Send one request, and return the JSON of its answer."""
        body = message.model_dump_json(exclude_none=True).encode() if message else None
        request = urllib.request.Request(self._url + path, body, self._headers, method=method)
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            with error:
                if error.headers.get_content_type() != "application/json":
                    raise
                raise (OSError if error.code >= 500 else InputError)(json.load(error)["detail"]) from None


class _Remote:
    """Stands for something on the server. `close`, or the end of a `with`, frees its place there."""

    def __init__(self, client: Client, path: str) -> None:
        self._client = client
        self._path = path
        self._step_number = 0  # A report names the step that it is about.
        self.reason: str | None = None
        self.left: list[Box] = []
        self.warnings: list[str] = []

    def close(self) -> None:
        with contextlib.suppress(InputError):  # A server that has been restarted has forgotten it already.
            self._client.request("DELETE", self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with contextlib.suppress(*([OSError] if kind else [])):  # The first error is the one that matters.
            self.close()

    def _post(self, route: str, message: BaseModel) -> Any:
        return self._client.request("POST", f"{self._path}/{route}", message)

    def _report(self, success: bool) -> None:
        outcome_of(success)  # Refuses anything but True and False.
        self._post("report", messages.Report(number=self._step_number, success=bool(success)))


class RemotePicker(_Remote):
    def __init__(self, client: Client, name: str, reachable: Callable[[Any], object] | None) -> None:
        super().__init__(client, f"/pickers/{name}")
        self._reachable = reachable
        self.motions_needed: float | None = None

    def next(self, views: DepthView | Sequence[DepthView]) -> Action | None:
        step = self._step("next", messages.Views(views=_encoded(views)))
        while step.question and self._reachable:
            is_reachable = bool(self._reachable(step.question.to_action()))
            step = self._step("reachable", messages.Reachable(number=step.number, reachable=is_reachable))
        self.reason = step.reason
        self.left = step.left
        self.warnings = step.warnings
        self.motions_needed = step.motions_needed
        self._step_number = step.number
        return step.action.to_action() if step.action else None

    def report(self, success: bool) -> None:
        """Say how the last action went. After a lost connection, call this again: it counts once."""
        self._report(success)

    def _step(self, route: str, message: BaseModel) -> messages.Step:
        return messages.Step(**self._post(route, message))


class RemoteCell(_Remote, Runner):
    """The server plans, and `run` drives the robot from here."""

    def __init__(self, client: Client, made: messages.CellMade) -> None:
        super().__init__(client, f"/cells/{made.cell}")
        self.joint_names = made.joint_names

    def plan(self, views: Views, joints: Joints) -> Plan | None:
        answer = messages.Plan(**self._post("plan", messages.Situation(views=_encoded(views), joints=_plain(joints))))
        self.reason, self.left, self.warnings = answer.reason, answer.left, answer.warnings
        self._step_number = answer.number
        return Plan(answer.grasp.to_action(), [each.to_step() for each in answer.steps]) if answer.grasp else None

    def report(self, held: bool) -> None:
        """After a lost connection, call this again: it counts once."""
        self._report(held)

    def after_contact(self, step_name: str, joints: Joints) -> list[Step]:
        moves = self._post("after_contact", messages.Stop(step_name=step_name, joints=_plain(joints)))
        return [messages.Move(**each).to_step() for each in moves]

    def step_aside(self, joints: Joints) -> list[Step]:
        moves = self._post("step_aside", messages.ArmState(joints=_plain(joints)))
        return [messages.Move(**each).to_step() for each in moves]


def _plain(joints: Joints) -> Any:
    values = as_numbers("joints", list(joints.values()) if isinstance(joints, Mapping) else joints)
    require(values.ndim == 1 and np.isfinite(values).all(), f"joints must be finite numbers, not {values.tolist()}.")
    return dict(zip(joints, values.tolist(), strict=True)) if isinstance(joints, Mapping) else values.tolist()


def _encoded(views: DepthView | Sequence[DepthView]) -> list[messages.View]:
    return [messages.View.of(view) for view in as_views(views)]


def _job(gripper: str | Sequence[str], workspace: Workspace | None, **limits: float) -> dict[str, Any]:
    """Gather the fields of `messages.Job`, which a prediction and a picker share."""
    names = list(gripper) if isinstance(gripper, list | tuple) else [gripper]
    require(all(isinstance(each, str) for each in names), "a gripper must be given by the name that the server has.")
    return {"grippers": names, "saved_workspace": _where(workspace).saved_workspace, **limits}


def _where(workspace: Workspace | None) -> messages.Where:
    require(workspace is None or isinstance(workspace, Workspace), f"workspace must be a Workspace, not {workspace!r}.")
    return messages.Where(saved_workspace=base64.b64encode(workspace.to_bytes()).decode() if workspace else None)
