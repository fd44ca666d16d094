"""The Panda of examples/panda_tote.py, watched from outside. `python -m benchmarks.arm` draws docs/tote.gif."""

import contextlib
import io
import runpy
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pybullet as p
from PIL import Image
from pybullet_utils.bullet_client import BulletClient

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples" / "panda_tote.py"
SEEDS = range(10)
_FILMED_SEED = 100
_ROBOT, _GROUND, _TOTE, _FIRST_OBJECT = 0, 1, range(2, 7), 7
"""Bodies, in the order in which the example makes them. The tote's floor comes before its walls."""
_HAND, _FINGERS = 8, (9, 10)
_GROUND_COLOUR = (214, 208, 196)
_BESIDE = 0.3
"""A hand at a greater y has left the tote behind [m]."""
_FRAME_SIZE, _STEPS_PER_FRAME, _FRAME_MS = (480, 400), 75, 60
"""At 240 steps a second, the animation runs about five times as fast as the arm."""
_FILLING_STEPS = 1450
"""The animation starts when the tote is full."""


class Referee:
    """Looks at the contacts after each physics step."""

    def __init__(self) -> None:
        self.touching_steps = 0
        self.touches: Counter[str] = Counter()
        self.carried: set[int] = set()

    def __call__(self, scene: BulletClient) -> None:
        contacts = [point for point in scene.getContactPoints(_ROBOT) if _is_touch(point)]
        touches = {_name(point[3], point[2], scene) for point in contacts if point[2] in _TOTE}
        self.touching_steps += bool(touches)
        self.touches.update(touches)
        if scene.getLinkState(_ROBOT, _HAND)[0][1] > _BESIDE:
            self.carried |= {point[2] for point in contacts if point[3] in _FINGERS and point[2] >= _FIRST_OBJECT}


def _is_touch(point: tuple[Any, ...]) -> bool:
    """PyBullet also lists pairs that are merely near."""
    distance, force = point[8:10]
    return distance <= 0 or force > 0


def _name(link: int, part: int, scene: BulletClient) -> str:
    name = scene.getJointInfo(_ROBOT, link)[12].decode() if link >= 0 else "the base"
    return f"{name} on {'the floor' if part == _TOTE[0] else 'a wall'}"


def run_example(seed: int, watch: Callable[[BulletClient], None], objects: int = 10) -> dict[str, Any]:
    """Call `watch` with the simulation after each step, and return the example's variables."""

    def step(scene: BulletClient) -> None:
        scene.__getattr__("stepSimulation")()
        watch(scene)

    with (
        patch.object(BulletClient, "stepSimulation", step, create=True),
        patch.object(sys, "argv", [str(EXAMPLE), str(seed), str(objects)]),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        variables = runpy.run_path(str(EXAMPLE))
    variables["world"].disconnect()
    variables["model"].disconnect()
    return variables


def play(seed: int, objects: int = 10) -> dict[str, Any]:
    """An object is cleared if the fingers carried it well beyond the tote. One that is knocked out does not count."""
    referee = Referee()
    example = run_example(seed, referee, objects)
    return {
        "objects": example["count"],
        "cleared": len(referee.carried),
        "beside the tote": example["cleared"],
        "motions": len(example["outcomes"]),
        "successes": sum(example["outcomes"]),
        "steps touching the tote": referee.touching_steps,
        "touches": dict(referee.touches),
        "reason": example["picker"].reason or "out of motions",
    }


def arm(folder: Path, attempts: int) -> Iterator[tuple[str, Any]]:
    """Always ten totes, whatever `attempts` is."""
    totals: Counter[str] = Counter()
    for seed in SEEDS:
        row = play(seed)
        totals.update({name: value for name, value in row.items() if isinstance(value, int)})
        yield f"seed {seed}", row
    yield "all", dict(totals)


class Film:
    """Takes a picture every so many physics steps."""

    def __init__(self) -> None:
        self._frames: list[Image.Image] = []
        self._steps = 0

    def __call__(self, scene: BulletClient) -> None:
        if self._steps == 0:
            _paint(scene)
        self._steps += 1
        if self._steps > _FILLING_STEPS and self._steps % _STEPS_PER_FRAME == 0:
            self._frames.append(_picture(scene))

    def save(self, path: Path) -> None:
        """All frames share one palette, so that only what moves takes up room."""
        samples = Image.fromarray(np.vstack(self._frames[::10]))
        palette = samples.quantize(127, Image.Quantize.MAXCOVERAGE, kmeans=1)
        first, *others = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in self._frames)
        first.save(path, save_all=True, append_images=others, duration=_FRAME_MS, loop=0, optimize=True)


def _paint(scene: BulletClient) -> None:
    for part in _TOTE:
        scene.changeVisualShape(part, -1, rgbaColor=(0.3, 0.45, 0.65, 1))


def _picture(scene: BulletClient) -> Image.Image:
    width, height = _FRAME_SIZE
    view = p.computeViewMatrix((1.42, 0.25, 1.2), (0.36, 0.18, 0.31), (0, 0, 1))
    projection = p.computeProjectionMatrixFOV(43, width / height, 0.1, 5)
    _, _, colours, _, bodies = scene.getCameraImage(width, height, view, projection, lightDirection=(2, -1, 3))
    pixels = np.reshape(colours, (height, width, 4))[..., :3].astype(np.uint8)
    pixels[np.isin(np.reshape(bodies, (height, width)), (-1, _GROUND))] = _GROUND_COLOUR
    return Image.fromarray(pixels)


if __name__ == "__main__":
    film = Film()
    run_example(_FILMED_SEED, film)
    film.save(ROOT / "docs" / "tote.gif")
