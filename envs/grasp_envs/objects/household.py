"""Generated objects shaped like things in a home. Sizes are in metres."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from grasp_envs.geometry.convex import Convex, box, cylinder, ellipsoid, mass_properties, revolved
from grasp_envs.geometry.transforms import X, Y, Z, pose, rotation_about
from grasp_envs.objects.solid import Solid

_MAX_MASS = 0.5


def _box(rng: Generator) -> list[Convex]:
    return [box([rng.uniform(0.015, 0.06), rng.uniform(0.02, 0.075), rng.uniform(0.02, 0.12)])]


def _can(rng: Generator) -> list[Convex]:
    return [cylinder(rng.uniform(0.012, 0.035), rng.uniform(0.03, 0.12), sides=20)]


def _ball(rng: Generator) -> list[Convex]:
    return [ellipsoid(rng.uniform(0.012, 0.036) * rng.uniform(0.88, 1.12, 3))]


def vessel(foot: float, rim: float, height: float, wall: float) -> list[Convex]:
    """A floor and ten staves."""
    staves = []
    for stave in range(10):
        angles = np.array([stave, stave + 1]) * np.pi / 5
        rings = [(foot, 0), (foot - wall, 0), (rim, height), (rim - wall, height)]
        staves.append(Convex.around(np.array([[r * np.cos(a), r * np.sin(a), z] for r, z in rings for a in angles])))
    return [revolved([(foot, 0), (foot, wall)], sides=10), *staves]


def _cup(rng: Generator) -> list[Convex]:
    rim, height = rng.uniform(0.025, 0.04), rng.uniform(0.05, 0.09)
    pieces = vessel(rim * rng.uniform(0.7, 1), rim, height, rng.uniform(0.003, 0.005))
    if rng.random() < 0.4:
        pieces.append(box([0.026, 0.009, height / 2]).moved(pose(translation=[rim + 0.008, 0, height * 0.6])))
    return pieces


def _bowl(rng: Generator) -> list[Convex]:
    rim = rng.uniform(0.04, 0.065)
    return vessel(rim * rng.uniform(0.5, 0.75), rim, rng.uniform(0.03, 0.05), rng.uniform(0.004, 0.006))


def _bottle(rng: Generator) -> list[Convex]:
    radius, height = rng.uniform(0.015, 0.032), rng.uniform(0.05, 0.1)
    neck, shoulder = radius * rng.uniform(0.35, 0.6), height + rng.uniform(0.01, 0.025)
    return [
        revolved([(radius, 0), (radius, height), (neck, shoulder)]),
        revolved([(neck, shoulder), (neck, shoulder + rng.uniform(0.01, 0.025))], sides=10),
    ]


def _tool(rng: Generator) -> list[Convex]:
    """A pen, a hammer, a screwdriver or pliers."""
    radius, length, kind = rng.uniform(0.006, 0.014), rng.uniform(0.07, 0.13), rng.integers(4)
    handle = cylinder(radius, length, sides=12)
    if kind == 0:
        return [handle]
    if kind == 1:
        head = box([rng.uniform(0.04, 0.07), 2.2 * radius, rng.uniform(0.015, 0.03)])
        return [handle, head.moved(pose(translation=[rng.uniform(0, 0.015), 0, length / 2]))]
    if kind == 2:
        return [handle, cylinder(0.003, 0.05, sides=6).moved(pose(translation=Z * (length / 2 + 0.025)))]
    jaw, spread = box([radius * 1.2, radius * 2, length]), rng.uniform(0.15, 0.45)
    return [jaw.moved(pose(rotation_about(Y, side * spread)) @ pose(translation=Z * length / 4)) for side in (-1, 1)]


def _flat(rng: Generator) -> list[Convex]:
    thickness = rng.uniform(0.008, 0.02)
    if rng.random() < 0.3:
        return [cylinder(rng.uniform(0.015, 0.033), thickness)]
    return [box([rng.uniform(0.02, 0.065), rng.uniform(0.04, 0.12), thickness])]


def _toy(rng: Generator) -> list[Convex]:
    """One to three small blocks, stuck together."""
    size = rng.uniform(0.012, 0.04, 3)
    pieces = [box(size)]
    for axis in (X, Y)[: rng.integers(3)]:
        other = rng.uniform(0.012, 0.045, 3)
        pieces.append(box(other).moved(pose(translation=axis * (size + other) / 2 + Z * rng.uniform(-0.01, 0.01))))
    return pieces


KINDS: dict[str, Callable[[Generator], list[Convex]]] = {
    "box": _box, "can": _can, "ball": _ball, "cup": _cup, "bowl": _bowl, "bottle": _bottle, "tool": _tool,
    "flat": _flat, "toy": _toy,
}  # fmt: skip


def household_object(number: int) -> Solid:
    """The same object for the same number. Kinds take turns."""
    rng = np.random.default_rng([7, number])
    kind = list(KINDS)[number % len(KINDS)]
    pieces = KINDS[kind](rng)
    density = np.exp(rng.uniform(np.log(250), np.log(1200)))
    return Solid.of(f"{kind}_{number}", pieces, mass=min(density * mass_properties(pieces)[0], _MAX_MASS))
