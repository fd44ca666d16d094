"""The server's routes."""

import threading
import time
from collections.abc import Sequence
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse

from grasp_envs.errors import InputError, require
from grasp_envs.grasp import Action, Grasp
from grasp_envs.grippers.gripper import Gripper, built_in_names
from grasp_envs.io.views import DepthView
from grasp_envs.planning.observing import as_grippers
from grasp_envs.setup.survey import survey
from grasp_envs.setup.workspace import Workspace
from grasping.planner.picker import Picker
from grasping.planner.policy import Policy
from grasping.reports.pages import render
from grasping.reports.prediction import prediction_picture
from grasping.serve import messages
from grasping.serve.gate import Gate
from grasping.serve.pickers import Session, Sessions

# The last scene that was decided on. It is drawn only when someone looks.


class _Scene(NamedTuple):
    grippers: Sequence[Gripper]
    workspace: Workspace | None
    views: Sequence[DepthView]
    actions: Sequence[Action]
    notes: Sequence[str]
    seconds: float


class FrontPage:
    def __init__(self) -> None:
        self._last: _Scene | None = None

    def show(
        self,
        grippers: Sequence[Gripper],
        workspace: Workspace | None,
        views: Sequence[DepthView],
        actions: Sequence[Action],
        notes: Sequence[str],
    ) -> None:
        self._last = _Scene(grippers, workspace, views, actions, list(filter(None, notes)), time.monotonic())

    def html(self) -> bytes:
        if (last := self._last) is None:
            return render("server.html", last=None)
        grasps, hands = [each for each in last.actions if isinstance(each, Grasp)], {g.name: g for g in last.grippers}
        picture = prediction_picture(survey(last.views, last.workspace), [], grasps, hands, [])
        return render("server.html", last=last, picture=picture, age=time.monotonic() - last.seconds)


# The server's routes.

_MOST_FAULTS, _LONGEST_CAUSE = 5, 2000


def make_app(policy: Policy, own: Sequence[Gripper], token: str | None, log: Path | None, concurrency: int) -> FastAPI:
    """Requests name grippers, and never files: the built-in ones, and the `own` ones, which go first."""
    app = FastAPI(title="grasping", version="1", docs_url=None, redoc_url=None)  # Those pages need the internet.
    app.add_middleware(Gate, token=token)
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(RequestValidationError, _bad_input)
    sessions, page, deciding = Sessions(), FrontPage(), threading.Semaphore(concurrency)
    loaded, built_in = {each.name: each for each in own}, cache(Gripper.load)
    names = list(dict.fromkeys([*loaded, *built_in_names()]))

    def grippers_of(job: messages.Job) -> list[Gripper]:
        require(set(job.grippers) <= set(names), f"grippers must be among {', '.join(names)}.")
        return as_grippers([loaded.get(name) or built_in(name) for name in dict.fromkeys(job.grippers)])

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    def front_page() -> bytes:
        with deciding:
            return page.html()

    @app.get("/grippers")
    def grippers() -> list[str]:
        return names

    @app.post("/predict")
    def predict(job: messages.Predict) -> messages.Prediction:
        """As `Policy.predict`."""
        with deciding:
            views, hands, workspace = [each.view() for each in job.views], grippers_of(job), job.place()
            grasps = policy.predict(views, hands, workspace, job.top_k, max_tilt=job.max_tilt, min_score=job.min_score)
        page.show(hands, workspace, views, grasps, [grasps.reason or "", *grasps.warnings])
        return messages.Prediction(**grasps.to_dict())

    @app.post("/pickers", status_code=HTTPStatus.CREATED)
    def new_picker(job: messages.NewPicker) -> messages.PickerMade:
        hands, workspace = grippers_of(job), job.place()
        options = job.model_dump(include={"max_tilt", "min_score", "pushes", "dig"})
        make = partial(Picker, policy, hands, workspace, log=log, **options)
        session = Session(make, job.asks_reachable, partial(page.show, hands, workspace))
        return messages.PickerMade(picker=sessions.add(session))

    @app.post("/pickers/{picker}/next")
    def next_action(picker: str, seen: messages.Views) -> messages.Step:
        """As `Picker.next`."""
        with sessions.using(picker) as session, deciding:
            return session.next([each.view() for each in seen.views])

    @app.post("/pickers/{picker}/reachable")
    def reachable(picker: str, answer: messages.Reachable) -> messages.Step:
        """Answer a step's question."""
        with sessions.using(picker) as session, deciding:
            return session.answer(answer.number, answer.reachable)

    @app.post("/pickers/{picker}/report")
    def report(picker: str, result: messages.Report) -> messages.Reported:
        """As `Picker.report`. Sent again, it counts once."""
        with sessions.using(picker) as session:
            return messages.Reported(was_new=session.report(result.number, result.success))

    @app.delete("/pickers/{picker}", status_code=HTTPStatus.NO_CONTENT)
    def delete_picker(picker: str) -> None:
        sessions.remove(picker)

    return app


def _bad_input(_: Request, error: Exception) -> JSONResponse:
    """FastAPI's own answer would repeat the input, images and all."""
    cause = str(error) if isinstance(error, InputError) else ""
    if isinstance(error, RequestValidationError):
        cause = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:_MOST_FAULTS])
    printable = cause[:_LONGEST_CAUSE].encode(errors="replace").decode()
    return JSONResponse({"detail": printable}, HTTPStatus.UNPROCESSABLE_ENTITY)
