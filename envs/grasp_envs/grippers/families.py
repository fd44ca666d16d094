"""Families of generated grippers, and the members that each split holds."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description, Suction
from grasp_envs.grippers.generator import Design, cut_linkage, fixed_jaw, random_design, to_urdf, wrapping

# Random suction tools to train on: a cup on a stem, below a body that may sit off centre.

# The least and the most of each [m], after the catalogues of cups and of tools for cobots.
_DIAMETERS = (0.014, 0.05)
_STEM_DIAMETERS, _STEM_LENGTHS = (0.01, 0.028), (0.02, 0.2)
_BODY_WIDTHS, _BODY_LENGTHS = (0.035, 0.1), (0.04, 0.1)
_PRESSURES = (30_000, 85_000)
"""From a weak blower to a good pump [Pa]."""
_CUP_LENGTHS = (0.6, 1.0)
"""As a share of the diameter."""
_ROUND_SHARE = 0.8
"""The others have a box for a body, so that their rotation matters."""


def random_cup(name: str, rng: np.random.Generator) -> tuple[Urdf, Description]:
    diameter = round(rng.uniform(*_DIAMETERS), 3)
    body, stem, cup = rng.uniform(*_BODY_LENGTHS), rng.uniform(*_STEM_LENGTHS), diameter * rng.uniform(*_CUP_LENGTHS)
    width, depth = rng.uniform(*_BODY_WIDTHS, 2)
    if rng.random() < _ROUND_SHARE:
        housing = _shape(_cylinder(width, body), 0.0, body / 2)
    else:
        housing = _shape(f'<box size="{width} {depth} {body}"/>', rng.uniform(0, width / 4), body / 2)
    tube = _shape(_cylinder(min(rng.uniform(*_STEM_DIAMETERS), diameter), stem), 0.0, body + stem / 2)
    bellows = _shape(_cylinder(diameter, cup), 0.0, body + stem + cup / 2)
    inertial = '<inertial><mass value="0.4"/></inertial>'
    text = f'<robot name="{name}"><link name="tool">{inertial}{housing}{tube}{bellows}</link></robot>'
    suction = Suction(link=None, diameter=diameter, pressure=round(rng.uniform(*_PRESSURES), -3))
    description = Description(Path(name), name, approach_axis=np.array([0.0, 0.0, 1.0]), suction=suction)
    return Urdf(text, description.urdf), description


def _cylinder(diameter: float, length: float) -> str:
    return f'<cylinder radius="{diameter / 2}" length="{length}"/>'


def _shape(geometry: str, x: float, z: float) -> str:
    return f'<collision><origin xyz="{x} 0 {z}"/><geometry>{geometry}</geometry></collision>'


# Families of generated grippers, and the members that each split holds.

Split = Literal["train", "test", "tune"]
_FIRST_SIZES: dict[Split, int] = {"train": 400, "test": 100, "tune": 100}
_FINGERS = {"two_finger": 2, "three_finger": 3, "four_finger": 4}
_TWO, _THREE, _FOUR = _FINGERS
_FIRST_KINDS = (_TWO, _THREE, _TWO, _FOUR, _TWO, _TWO, _THREE, _TWO, _TWO, _THREE)
"""A split's first members have equal fingers and mimic tags, and take turns in this order."""
_SIZES: dict[Split, int] = {"train": 570, "test": 145, "tune": 145}
_LATER_KINDS = ("fixed_jaw", "cut_linkage", "wrapping", "fixed_jaw", "full_opening")
"""The rest have these drives. A fixed jaw comes twice, since it is the least like any other hand."""
_EXPORTS = {"fixed_jaw": fixed_jaw, "cut_linkage": cut_linkage, "wrapping": wrapping}
_CUPS = range(9000, 9100)
"""The numbers of each split's suction cups."""
FAMILIES = (
    "generated",
    *(f"generated_{kind}" for kind in dict.fromkeys(_FIRST_KINDS + _LATER_KINDS)),
    "generated_cups",
)


def family_member(source: str) -> tuple[Split, int] | None:
    """The split and number that a name like `generated_test_7` stands for."""
    for split, size in _SIZES.items():
        if (match := re.fullmatch(rf"generated_{split}_(\d+)", source)) and int(match[1]) in (*range(size), *_CUPS):
            return split, int(match[1])
    return None


def family_members(family: str, split: Split) -> list[int]:
    """In the test split `generated` leaves the later drives out, so that its figures stay comparable."""
    if family == "generated":
        return list(range(_FIRST_SIZES[split] if split == "test" else _SIZES[split]))
    return [number for number in (*range(_SIZES[split]), *_CUPS) if family == f"generated_{_kind(split, number)}"]


def generate(split: Split, number: int) -> tuple[Urdf, Description]:
    name, kind, min_width = f"generated_{split}_{number}", _kind(split, number), None
    rng = np.random.default_rng([list(_SIZES).index(split), number])
    if number in _CUPS:
        return random_cup(name, rng)
    if kind in _EXPORTS:
        text = _EXPORTS[kind](name, rng)
    elif kind in _FINGERS:
        text = to_urdf(name, random_design(rng, _FINGERS[kind]))
    else:
        design = _parallel_design(rng)
        text, min_width = to_urdf(name, design), design.stroke
    force = round(rng.uniform(15, 30)) if split == "train" else None
    description = Description(Path(name), name, force=force, min_width=min_width)
    return Urdf(text, description.urdf), description


def _kind(split: Split, number: int) -> str:
    kinds = _FIRST_KINDS if number < _FIRST_SIZES[split] else _LATER_KINDS
    return "cups" if number in _CUPS else kinds[number % len(kinds)]


def _parallel_design(rng: np.random.Generator) -> Design:
    """Hands that only open fully are mostly pneumatic, with two parallel pads."""
    while (design := random_design(rng, 2)).drive not in ("sliding", "linkage"):
        pass
    return design
