"""Families of generated grippers, and the members that each split holds."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers import exports
from grasp_envs.grippers.cup_generator import random_cup
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.generator import Design, random_design, to_urdf

Split = Literal["train", "test", "tune"]
_FIRST_SIZES: dict[Split, int] = {"train": 400, "test": 100, "tune": 100}
_FINGERS = {"two_finger": 2, "three_finger": 3, "four_finger": 4}
_TWO, _THREE, _FOUR = _FINGERS
_FIRST_KINDS = (_TWO, _THREE, _TWO, _FOUR, _TWO, _TWO, _THREE, _TWO, _TWO, _THREE)
"""A split's first members have equal fingers and mimic tags, and take turns in this order."""
_SIZES: dict[Split, int] = {"train": 570, "test": 145, "tune": 145}
_LATER_KINDS = ("fixed_jaw", "cut_linkage", "wrapping", "fixed_jaw", "full_opening")
"""The rest have these drives. A fixed jaw comes twice, since it is the least like any other hand."""
_EXPORTS = {"fixed_jaw": exports.fixed_jaw, "cut_linkage": exports.cut_linkage, "wrapping": exports.wrapping}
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
