"""Families of generated grippers, and the members that each split holds.

A member is known by its split and its number, which seed all that is random about it. Start reading at `generate`.
"""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.generator import Design, cut_linkage, fixed_jaw, random_cup, random_design, to_urdf, wrapping

Split = Literal["train", "test", "tune"]

# A split's hands are numbered from 0. The plain ones come first: their fingers are equal, and mimic tags say how they
# move. The rest have special drives. Within each group, the kinds take turns in the order that is given here.
_HAND_COUNTS: dict[Split, int] = {"train": 570, "test": 145, "tune": 145}
_PLAIN_COUNTS: dict[Split, int] = {"train": 400, "test": 100, "tune": 100}
_PLAIN_KINDS = (
    "two_finger", "three_finger", "two_finger", "four_finger", "two_finger",
    "two_finger", "three_finger", "two_finger", "two_finger", "three_finger",
)  # fmt: skip
# A fixed jaw comes twice, since it is the least like any other hand.
_SPECIAL_KINDS = ("fixed_jaw", "cut_linkage", "wrapping", "fixed_jaw", "full_opening")
_CUP_NUMBERS = range(9000, 9100)  # The numbers of each split's suction cups.

_FINGERS = {"two_finger": 2, "three_finger": 3, "four_finger": 4}
_CAD_EXPORTS = {"fixed_jaw": fixed_jaw, "cut_linkage": cut_linkage, "wrapping": wrapping}
_TRAINING_FORCES = (15, 30)  # [N] The range of a finger's force in training, around the default of 20.

CUPS = "generated_cups"
FAMILIES = (
    "generated",
    *(f"generated_{kind}" for kind in dict.fromkeys(_PLAIN_KINDS + _SPECIAL_KINDS)),
    CUPS,
)


def generate(split: Split, number: int) -> tuple[Urdf, Description]:
    """Make one member's URDF and description. Only training varies the force."""
    name = f"generated_{split}_{number}"
    kind = _kind(split, number)
    rng = np.random.default_rng([list(_HAND_COUNTS).index(split), number])
    if number in _CUP_NUMBERS:
        return random_cup(name, rng)
    min_width = None
    if kind in _CAD_EXPORTS:
        text = _CAD_EXPORTS[kind](name, rng)
    elif kind in _FINGERS:
        text = to_urdf(name, random_design(rng, _FINGERS[kind]))
    else:
        design = _parallel_design(rng)
        text = to_urdf(name, design)
        min_width = design.stroke
    force = round(rng.uniform(*_TRAINING_FORCES)) if split == "train" else None
    description = Description(Path(name), name, force=force, min_width=min_width)
    return Urdf(text, description.urdf), description


def family_member(source: str) -> tuple[Split, int] | None:
    """Return the split and the number that a name like `generated_test_7` stands for, or None for any other name."""
    for split in _HAND_COUNTS:
        match = re.fullmatch(rf"generated_{split}_(\d+)", source)
        if match and int(match[1]) in _numbers(split):
            return split, int(match[1])
    return None


def family_members(family: str, split: Split) -> list[int]:
    """Return the numbers of a family's members in one split.

    In the test split, `generated` leaves the special drives out, so that its figures stay comparable.
    """
    if family == "generated":
        return list(range(_PLAIN_COUNTS[split] if split == "test" else _HAND_COUNTS[split]))
    return [number for number in _numbers(split) if family == f"generated_{_kind(split, number)}"]


def _numbers(split: Split) -> list[int]:
    return [*range(_HAND_COUNTS[split]), *_CUP_NUMBERS]


def _kind(split: Split, number: int) -> str:
    kinds = _PLAIN_KINDS if number < _PLAIN_COUNTS[split] else _SPECIAL_KINDS
    return "cups" if number in _CUP_NUMBERS else kinds[number % len(kinds)]


def _parallel_design(rng: np.random.Generator) -> Design:
    """Draw a hand with two parallel pads. Hands that only open fully are mostly pneumatic, and of this kind."""
    while (design := random_design(rng, 2)).drive not in ("sliding", "linkage"):
        pass
    return design
