"""Families of generated grippers, and the members that each split holds."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.cup_generator import random_cup
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.generator import random_design, to_urdf

Split = Literal["train", "test", "tune"]
FAMILIES = {
    "generated": (2, 3, 4),
    "generated_two_finger": (2,),
    "generated_three_finger": (3,),
    "generated_four_finger": (4,),
    "generated_cups": (0,),
}
_SPLIT_SIZES: dict[Split, int] = {"train": 400, "test": 100, "tune": 100}
_FINGER_CYCLE = (2, 3, 2, 4, 2, 2, 3, 2, 2, 3)
_CUPS = range(9000, 9100)
"""The numbers of each split's suction cups."""


def family_member(source: str) -> tuple[Split, int] | None:
    """The split and number that a name like `generated_test_7` stands for."""
    for split, size in _SPLIT_SIZES.items():
        if (match := re.fullmatch(rf"generated_{split}_(\d+)", source)) and int(match[1]) in (*range(size), *_CUPS):
            return split, int(match[1])
    return None


def family_members(family: str, split: Split) -> list[int]:
    return [number for number in (*range(_SPLIT_SIZES[split]), *_CUPS) if _finger_count(number) in FAMILIES[family]]


def generate(split: Split, number: int) -> tuple[Urdf, Description]:
    name = f"generated_{split}_{number}"
    rng = np.random.default_rng([list(_SPLIT_SIZES).index(split), number])
    if number in _CUPS:
        return random_cup(name, rng)
    design = random_design(rng, _finger_count(number))
    description = Description(Path(name), name, force=round(rng.uniform(15, 30)) if split == "train" else None)
    return Urdf(to_urdf(name, design), description.urdf), description


def _finger_count(number: int) -> int:
    return 0 if number in _CUPS else _FINGER_CYCLE[number % len(_FINGER_CYCLE)]
