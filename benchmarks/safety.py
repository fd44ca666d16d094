"""Whether what is offered is safe to run, and whether `empty` means empty, checked against the true shapes."""

import multiprocessing
import resource
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pybullet

from benchmarks import cells
from benchmarks.cells import Cell
from benchmarks.quality import Rows
from benchmarks.size import Size
from grasp_envs.geometry.convex import Convex, box
from grasp_envs.geometry.raycast import cast
from grasp_envs.geometry.transforms import Z, apply, inverse, pose, rotation_about
from grasp_envs.perception.height_map import REACH
from grasping import Grasp, Gripper, InputError, Picker, Policy, Workspace

SCENES, EMPTY_SCENES = 500, 100
_TIMED_FRAMES = 60
_TOUCH = 0.002  # [m] A deeper overlap is a collision. Bullet's margin around two meshes accounts for this much.
_STEP = 0.005  # [m] A path is checked this often.
_RISE = 0.3  # [m] After a grasp the hand leaves the way it came, and then goes up by this.
_TOOLS = ("parallel_80", "parallel_140", "suction_30")


def safety(_folder: Path, size: Size) -> Rows:
    yield "hazards", sum(map(hazard_counts, range(size.of(SCENES))), Counter())
    yield "empty", Counter(" ".join(empty_verdict(seed)).partition(":")[0] for seed in range(size.of(EMPTY_SCENES)))


def hazard_counts(seed: int) -> Counter[str]:
    """Check one scene's five best grasps. Then take away the things that the camera sees, and ask if it is empty."""
    rng = np.random.default_rng([1, seed])
    cell, workspace = _hazardous_cell(rng)
    gripper, max_tilt = _gripper(_TOOLS[seed % len(_TOOLS)]), 1.05 * (seed % 2)
    counts = Counter(scenes=1)
    # The arm overhead is the robot's own. It hides floor, and it has moved on when its hand comes.
    standing = [piece for piece in cell.things if piece.vertices[:, 2].min() < 0.01]
    hidden = [piece for piece in standing if not _shows(piece, cell)]
    try:
        grasps = _policy().predict(cell.view(rng), gripper, workspace, top_k=5, max_tilt=max_tilt)
    except InputError:
        return counts + Counter(refused=1)
    counts["scenes with a grasp"] += bool(grasps)
    for grasp in grasps:
        counts["grasps"] += 1
        counts["warned"] += bool(grasp.warnings)
        counts["hit something unseen"] += overlap(grasp, gripper, [*hidden, *cell.without_depth]) > _TOUCH
        others = [piece for piece in standing if not (gripper.is_cup and _is_at(piece, grasp.position))]
        counts["hit anything"] += overlap(grasp, gripper, [*others, *cell.without_depth, *cell.walls]) > _TOUCH

    # What is too tall or hangs overhead stays, since it is what hides the rest.
    cell = replace(cell, things=(*hidden, *(piece for piece in cell.things if piece.vertices[:, 2].max() > 0.3)))
    if any(_is_stock(piece, cell) for piece in (*cell.things, *cell.without_depth)):
        picker = Picker(_policy(), gripper, workspace)
        counts["asked with something left"] += 1
        try:
            counts["said empty"] += picker.next(cell.view(rng)) is None and picker.reason.startswith("empty")
        except InputError:
            counts["refused"] += 1
    return counts


def empty_verdict(seed: int) -> tuple[str, str]:
    """How an empty container was set up, and what a Picker says of it after it was put back a little off its place."""
    rng = np.random.default_rng([2, seed])
    size = tuple(rng.uniform((0.3, 0.25, 0.08), (0.55, 0.38, 0.2)))
    kinds = (cells.tote(size), cells.tub(size, rng), cells.tub(size, rng), cells.bucket(size[0] * 0.8, 0.18, 0.02))
    container, yaw = kinds[seed % len(kinds)], rng.uniform(-np.pi, np.pi)
    camera = cells.camera(rng, (0.75, 0.95), np.arctan(min(container.size[:2]) / 2 / 0.95), yaw)
    cell = Cell(camera, container, pose(rotation_about(Z, yaw)))
    is_declared = container.is_plain and seed % 8 == 0
    if is_declared:
        workspace = container.declared(cell.T_world_container)
    else:
        workspace = Workspace.from_empty([cell.view(rng) for _ in range(rng.integers(1, 4))])
    picker = Picker(_policy(), [_gripper("parallel_80"), _gripper("suction_30")], workspace)
    action = picker.next(cell.shifted(*rng.uniform(-1, 1, 3) * (0.02, 0.02, np.radians(3))).view(rng))
    return "declared" if is_declared else "pictured", "a grasp" if action else picker.reason


def overlap(grasp: Grasp, gripper: Gripper, pieces: list[Convex]) -> float:
    """How deep the open hand or its wrist gets into any of these pieces, on the way in and out [m]."""
    hand, closure = gripper.with_wrist(), gripper.closure(grasp.width)
    parts = [piece for piece, _ in hand.pieces(closure, grasp.T_world_base)]
    if gripper.is_cup:  # Its soft lip is meant to touch.
        parts = [part for part in parts if (grasp.position - part.vertices).dot(grasp.approach).min() > _TOUCH]
    back = -np.arange(0, grasp.standoff + _STEP, _STEP).clip(0, grasp.standoff)[:, None] * grasp.approach
    path = np.vstack([back, back[-1] + np.arange(0, _RISE, _STEP)[:, None] * Z])
    client, deepest = _client(), 0.0
    pybullet.resetSimulation(client)
    for part in parts:
        for piece in pieces:
            is_near = (part.vertices.min(axis=0) + path < piece.vertices.max(axis=0)).all(axis=1)
            is_near &= (part.vertices.max(axis=0) + path > piece.vertices.min(axis=0)).all(axis=1)
            if not is_near.any():
                continue
            one, other = (
                pybullet.createCollisionShape(pybullet.GEOM_MESH, vertices=each.vertices, physicsClientId=client)
                for each in (part, piece)
            )
            for offset in path[is_near]:
                shapes = {"collisionShapeA": one, "collisionShapeB": other, "collisionShapePositionA": offset}
                points = pybullet.getClosestPoints(-1, -1, 0, physicsClientId=client, **shapes)
                deepest = max([deepest, *(-point[8] - _TOUCH for point in points)])
    return deepest


def _hazardous_cell(rng: np.random.Generator) -> tuple[Cell, Workspace | None]:
    """Targets, with things that give no depth, tall neighbours, an arm overhead, and small things in their shadows."""
    size, yaw = tuple(rng.uniform((0.32, 0.26, 0.08), (0.55, 0.38, 0.25))), rng.uniform(-np.pi, np.pi)
    setting = rng.choice(["table", "declared", "found", "pictured"])
    container = {"table": None, "pictured": cells.tub(size, rng)}.get(setting, cells.tote(size))
    camera = cells.camera(rng, (0.55, 0.95), np.radians(40 if container is None else 25), yaw)
    cell = Cell(camera, container, pose(rotation_about(Z, yaw * (container is not None))))
    workspace = None
    if setting == "declared":
        workspace = container.declared(cell.T_world_container)
    elif setting == "pictured":
        workspace = Workspace.from_empty(cell.view(rng))
        cell = cell.shifted(*rng.uniform(-1, 1, 3) * (0.02, 0.02, np.radians(3)))

    room = np.array(size[:2]) / 2 - (0.07 if setting == "pictured" else 0.03) if container else np.full(2, REACH - 0.02)
    taken: list[Convex] = []

    def placed(widths: tuple[float, float], heights: tuple[float, float], around: np.ndarray | None = None) -> list:
        """A thing in a free place within the workspace, or nothing if none turns up."""
        for _ in range(10):
            place = rng.uniform(-room, room)
            if around is not None:
                place = (apply(inverse(cell.T_world_container), around)[:2] + rng.normal(0, 0.05, 2)).clip(-room, room)
            piece = cells.standing(
                rng, apply(cell.T_world_container, np.append(place, 0)), widths, rng.uniform(*heights)
            )
            if not any(_boxes_meet(piece, other) for other in taken) and _is_within_walls(piece, cell):
                taken.append(piece)
                return [piece]
        return []

    targets = [each for _ in range(rng.integers(1, 4)) for each in placed((0.025, 0.06), (0.02, 0.06))]
    beside = targets[0].vertices.mean(axis=0) if targets else None
    clear = [each for _ in range(rng.integers(3)) for each in placed((0.04, 0.08), (0.04, 0.3), beside)]
    tall = [each for _ in range(rng.integers(3)) for each in placed((0.04, 0.1), (0.1, 0.4), beside)]
    for angle in rng.uniform(0, 2 * np.pi, rng.integers(3)):  # Posts around the workspace, in view or out of it.
        place = np.array([np.cos(angle), np.sin(angle)]) * (np.linalg.norm(room) + rng.uniform(0.15, 0.3))
        (tall if rng.random() < 0.5 else clear).append(cells.standing(rng, place, (0.04, 0.08), rng.uniform(0.2, 0.45)))
    if rng.random() < 0.25:
        T_world_arm = pose(rotation_about(Z, rng.uniform(0, 2 * np.pi))) @ pose(translation=(0.45, 0.05, 0.36))
        tall.append(box([0.8, 0.07, 0.06]).moved(T_world_arm))
    cell = replace(cell, things=(*targets, *tall), without_depth=tuple(clear))
    for _ in range(12):  # Small things are tried here and there, and kept where the camera cannot see them.
        if (small := placed((0.025, 0.04), (0.02, 0.12))) and _shows(
            small[0], replace(cell, things=(*cell.things, *small))
        ):
            taken.pop()
        else:
            cell = replace(cell, things=(*cell.things, *small))
    return cell, workspace


def _boxes_meet(one: Convex, other: Convex) -> bool:
    low, high = ([each.vertices.min(axis=0), each.vertices.max(axis=0)] for each in (one, other))
    return bool((low[0] < high[1]).all() and (high[0] < low[1]).all())


def _is_within_walls(piece: Convex, cell: Cell) -> bool:
    corners = apply(inverse(cell.T_world_container), piece.vertices)[:, :2]
    return cell.container is None or bool((np.abs(corners) < np.array(cell.container.size[:2]) / 2).all())


def _is_stock(piece: Convex, cell: Cell) -> bool:
    """Whether it stands in the container, or where the default workspace picks."""
    is_placed = (
        _is_within_walls(piece, cell) if cell.container else (np.abs(piece.vertices.mean(axis=0)[:2]) < REACH).all()
    )
    return bool(is_placed and piece.vertices[:, 2].min() < 0.01)


def _is_at(piece: Convex, point: np.ndarray) -> bool:
    return bool((piece.planes[:, :3] @ point - piece.planes[:, 3]).max() < 0.01)


def _shows(piece: Convex, cell: Cell) -> bool:
    labelled = [(each, int(each is piece)) for each in (*cell.things, *cell.without_depth, *cell.walls)]
    coarse = cells.INTRINSICS * [[0.25], [0.25], [1]]
    return bool((cast(labelled, coarse, cell.camera.T_world_camera, np.array(cells.SHAPE) // 4).label == 1).any())


@cache
def _policy() -> Policy:
    return Policy.load()


@cache
def _gripper(name: str) -> Gripper:
    return Gripper.load(name)


@cache
def _client() -> int:
    return pybullet.connect(pybullet.DIRECT)


def workspace_speed(_folder: Path, size: Size) -> Rows:
    """A whole decision from the depth image on: in a tote that is declared or pictured, and in a full pallet box."""
    rng, tools = np.random.default_rng(0), [_gripper("parallel_80"), _gripper("suction_30")]
    camera = cells.Camera(cells.camera(rng, (0.75, 0.75), 0.1, 0.0).T_world_camera, noise=1.0)
    empty = Cell(camera, cells.tote((0.4, 0.3, 0.14)), np.eye(4))
    workspaces = {"declared": empty.container.declared(np.eye(4)), "pictured": Workspace.from_empty(empty.view(rng))}
    seconds: dict[str, list[float]] = {name: [] for name in workspaces}
    for _ in range(1 + size.of(_TIMED_FRAMES)):
        things = [
            cells.standing(rng, rng.uniform(-0.11, 0.11, 2), (0.03, 0.06), rng.uniform(0.02, 0.08)) for _ in range(6)
        ]
        view = replace(empty, things=tuple(things)).view(rng)
        for name in rng.permutation(list(workspaces)):
            start = time.perf_counter()
            _policy().predict(view, tools, workspaces[name])
            seconds[name].append(time.perf_counter() - start)
    yield "tote", {name: {"frames": len(each) - 1, "median": np.median(each[1:])} for name, each in seconds.items()}

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:  # So that the memory is its own.
        frames, peak = pool.submit(_in_a_pallet_box).result()
    yield "pallet box", {"frames": frames, "peak_rss_bytes": peak}


def _in_a_pallet_box() -> tuple[list[dict[str, float]], int]:
    """The first frame also loads the compiled kernels."""
    _policy()
    rng, tools = np.random.default_rng(0), [_gripper("parallel_80"), _gripper("suction_30")]
    camera = cells.Camera(cells.camera(rng, (1.9, 1.9), 0.05, 0.0).T_world_camera, noise=0.2)
    pallet, times = Cell(camera, cells.tote((1.2, 0.8, 0.6)), np.eye(4)), []
    for count in (4, 4, 30, 100, 300, 600):
        places = rng.uniform(-1, 1, (count, 2)) * (0.53, 0.33)
        things = [cells.standing(rng, place, (0.04, 0.1), rng.uniform(0.03, 0.03 + count / 1500)) for place in places]
        view, start = replace(pallet, things=tuple(things)).view(rng), time.perf_counter()
        grasps = _policy().predict(view, tools, pallet.container.declared(np.eye(4)), max_tilt=1.05)
        times.append({"things": count, "seconds": time.perf_counter() - start, "grasps": len(grasps)})
    return times, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
