"""The server's routes, which `make_app` lists.

The name and the docstring of each route's function appear in the OpenAPI schema.
"""

import threading
from collections.abc import Sequence
from functools import cache, partial
from http import HTTPStatus
from pathlib import Path

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer

from grasp_envs.errors import InputError, require
from grasp_envs.grippers.gripper import Gripper, built_in_names
from grasp_envs.planning.inputs import as_grippers
from grasp_envs.setup.workspace import Workspace
from grasping.cell.arm import Arm
from grasping.planner.picker import Picker
from grasping.planner.policy import Policy
from grasping.serve import messages
from grasping.serve.board import KEPT_DECISIONS, Board, Decision
from grasping.serve.cells import CellSession
from grasping.serve.gate import Gate
from grasping.serve.pickers import PickerSession
from grasping.serve.sessions import Sessions

# These two keep the answer to a bad request short, however much is wrong with it.
_MOST_FAULTS = 5  # It names no more invalid fields than this.
_LONGEST_CAUSE = 2000  # [characters] A longer message is cut off.
_REFUSALS: dict[int | str, str] = {
    "422": "The input is not valid.",
    "4XX": "The request is refused: for its token, its size, its order, or because the server is busy.",
    "503": "The log cannot be written.",
}
_LIMITS = {"max_tilt", "min_score", "clearance"}  # These fields of a job go to the policy under their own names.


def make_app(
    policy: Policy,
    own_grippers: Sequence[Gripper],
    token: str | None,
    log: Path | None,
    concurrency: int,
    usual_workspace: Workspace | None = None,
    arm: Arm | None = None,
) -> FastAPI:
    """Build the server. Requests name grippers, never files. One of `own_grippers` outranks a built-in namesake."""
    app = FastAPI(
        title="grasping",
        version="1",
        docs_url=None,  # These two pages need the internet.
        redoc_url=None,
        responses={status: {"model": messages.Refusal, "description": text} for status, text in _REFUSALS.items()},
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # For the schema. `Gate` checks it.
    )
    app.add_middleware(Gate, token=token)
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(RequestValidationError, _bad_input)
    app.add_exception_handler(OSError, _cannot_write)
    sessions, cells = Sessions[PickerSession]("picker"), Sessions[CellSession]("cell")
    board = Board()
    deciding = threading.Semaphore(concurrency)
    own_by_name = {gripper.name: gripper for gripper in own_grippers}
    load_built_in = cache(Gripper.load)
    names = list(dict.fromkeys([*own_by_name, *built_in_names()]))

    def grippers_of(job: messages.Job) -> list[Gripper]:
        require(set(job.grippers) <= set(names), f"grippers must be among {', '.join(names)}.")
        return as_grippers([own_by_name.get(name) or load_built_in(name) for name in dict.fromkeys(job.grippers)])

    @app.get("/", response_class=HTMLResponse, include_in_schema=False)
    def front_page() -> bytes:
        return board.html()

    @app.get("/decisions/{number}.png", include_in_schema=False)
    def picture(number: int) -> Response:
        if (decision := board.decision(number)) is None:
            raise HTTPException(HTTPStatus.NOT_FOUND, f"only the last {KEPT_DECISIONS} decisions are kept.")
        with deciding:
            return Response(decision.png, media_type="image/png", headers={"Cache-Control": "private, max-age=600"})

    @app.get("/grippers")
    def grippers() -> list[str]:
        return names

    @app.post("/predict")
    def predict(job: messages.Predict) -> messages.Prediction:
        """As `Policy.predict`."""
        with deciding:
            views = [each.to_view() for each in job.views]
            hands = grippers_of(job)
            workspace = job.to_workspace() or usual_workspace
            grasps = policy.predict(views, hands, workspace, job.top_k, **job.model_dump(include=_LIMITS))
        board.add(Decision(hands, workspace, views, grasps, grasps.reason, grasps.warnings))
        return messages.Prediction(**grasps.to_dict())

    @app.post("/pickers", status_code=HTTPStatus.CREATED)
    def new_picker(job: messages.NewPicker) -> messages.PickerMade:
        hands = grippers_of(job)
        workspace = job.to_workspace() or usual_workspace
        options = job.model_dump(include={*_LIMITS, "pushes", "dig"})
        make_picker = partial(Picker, policy, log=log, **options)
        session = PickerSession(make_picker, job.asks_reachable, board, hands, workspace)
        return messages.PickerMade(picker=sessions.add(session))

    @app.post("/pickers/{picker}/next")
    def next_action(picker: str, seen: messages.Views) -> messages.Step:
        """As `Picker.next`."""
        with sessions.using(picker) as session, deciding:
            return session.next([each.to_view() for each in seen.views])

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

    @app.post("/cells", status_code=HTTPStatus.CREATED)
    def new_cell(job: messages.NewCell) -> messages.CellMade:
        """As `Cell`, for the arm that the server was started with."""
        if arm is None:
            raise InputError("this server plans for no arm. Start it with --arm.")
        from grasping.cell.cell import Cell  # It needs the extra named arm.

        source, destination = job.source.to_workspace() or usual_workspace, job.destination.to_workspace()
        if source is None or destination is None:
            raise InputError("a cell needs a destination, and a source unless the server has a --workspace_file.")
        options = job.model_dump(exclude={"source", "destination", "fixtures"}, exclude_none=True)
        with deciding:
            cell = Cell(policy, arm, source, destination, fixtures=job.fixtures, log=log, **options)
        session = CellSession(cell, board, arm.gripper, source)
        return messages.CellMade(cell=cells.add(session), joint_names=arm.joint_names)

    @app.post("/cells/{cell}/plan")
    def plan(cell: str, now: messages.Situation) -> messages.Plan:
        """As `Cell.plan`."""
        with cells.using(cell) as session, deciding:
            return session.plan([each.to_view() for each in now.views], now.joints)

    @app.post("/cells/{cell}/after_contact")
    def after_contact(cell: str, stop: messages.Stop) -> list[messages.Move]:
        """As `Cell.after_contact`."""
        with cells.using(cell) as session, deciding:
            return [messages.Move.of(step) for step in session.cell.after_contact(stop.step_name, stop.joints)]

    @app.post("/cells/{cell}/step_aside")
    def step_aside(cell: str, now: messages.ArmState) -> list[messages.Move]:
        """As `Cell.step_aside`."""
        with cells.using(cell) as session, deciding:
            return [messages.Move.of(step) for step in session.cell.step_aside(now.joints)]

    @app.post("/cells/{cell}/report")
    def report_plan(cell: str, result: messages.Report) -> messages.Reported:
        """As `Cell.report`. Sent again, it counts once."""
        with cells.using(cell) as session:
            return messages.Reported(was_new=session.report(result.number, result.success))

    @app.delete("/cells/{cell}", status_code=HTTPStatus.NO_CONTENT)
    def delete_cell(cell: str) -> None:
        cells.remove(cell)

    return app


def _bad_input(_: Request, error: Exception) -> JSONResponse:
    """Answer with the cause alone. FastAPI's own answer would repeat the input, images and all."""
    if isinstance(error, RequestValidationError):
        faults = error.errors()[:_MOST_FAULTS]
        cause = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    else:
        cause = str(error)
    printable = cause[:_LONGEST_CAUSE].encode(errors="replace").decode()
    return JSONResponse({"detail": printable}, HTTPStatus.UNPROCESSABLE_ENTITY)


def _cannot_write(_: Request, error: Exception) -> JSONResponse:
    cause = f"the server cannot write its log: {error}. Nothing was counted, so send the same again."
    return JSONResponse({"detail": cause}, HTTPStatus.SERVICE_UNAVAILABLE)
