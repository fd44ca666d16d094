"""From names and paths to grippers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

import numpy as np

from grasp_envs.errors import InputError, require
from grasp_envs.files import ASSETS
from grasp_envs.geometry.urdf import Urdf
from grasp_envs.grippers.description import Description
from grasp_envs.grippers.generator import random_design, to_urdf
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.grippers.inference import infer_gripper

Split = Literal["train", "test"]
FAMILIES = {
    "generated": (2, 3, 4),
    "generated_two_finger": (2,),
    "generated_three_finger": (3,),
    "generated_four_finger": (4,),
}
_SPLIT_SIZES = {"train": 400, "test": 100}
_FINGER_CYCLE = (2, 3, 2, 4, 2, 2, 3, 2, 2, 3)


def built_in_names() -> list[str]:
    return sorted(path.stem for path in (ASSETS / "grippers").glob("*.urdf"))


def load_gripper(source: str) -> Gripper:
    match = re.fullmatch(r"generated_(train|test)_(\d+)", source)
    if match and int(match[2]) < _SPLIT_SIZES[match[1]]:
        return _generated(match[1], int(match[2]))
    path = ASSETS / "grippers" / f"{source}.urdf" if source in built_in_names() else Path(source).expanduser()
    require(source not in FAMILIES, f"'{source}' is a family of grippers. Name one, such as generated_test_0.")
    if path.suffix.lower() not in (".urdf", ".xacro", ".toml"):
        raise InputError(
            f"unknown gripper '{source}'. Give a .urdf, .xacro or .toml file, or one of "
            f"{', '.join([*built_in_names(), *FAMILIES])}."
        )
    if path.suffix.lower() == ".toml":
        description = Description.read(path)
    else:
        description = Description(path, re.sub(r"(\.urdf|\.xacro)+$", "", path.name, flags=re.IGNORECASE))
    gripper = infer_gripper(Urdf.read(description.urdf), description)
    gripper.opening(gripper.max_width)  # Refuses an oversized hand now, not in the middle of a run.
    return gripper


@lru_cache(maxsize=sum(_SPLIT_SIZES.values()))
def _generated(split: str, number: int) -> Gripper:
    name = f"generated_{split}_{number}"
    rng = np.random.default_rng([list(_SPLIT_SIZES).index(split), number])
    design = random_design(rng, _FINGER_CYCLE[number % len(_FINGER_CYCLE)])
    description = Description(Path(name), name, force=round(rng.uniform(15, 30)) if split == "train" else None)
    return infer_gripper(Urdf(to_urdf(name, design), description.urdf), description)


def with_distinct_names(grippers: Sequence[Gripper]) -> list[Gripper]:
    """Vendors call their files model.urdf. A second gripper of one name becomes `name_2`."""
    named: dict[str, Gripper] = {}
    for gripper in grippers:
        name, count = gripper.name, 1
        while name in named:
            count += 1
            name = f"{gripper.name}_{count}"
        named[name] = gripper if count == 1 else replace(gripper, name=name)
    return list(named.values())


class GripperSet:
    """What `--gripper_types` names. A family stands for its members in one split, which are built when first used."""

    def __init__(self, sources: Sequence[str], split: Split) -> None:
        require(sources, "--gripper_types needs at least one gripper.")
        self.named = with_distinct_names([load_gripper(source) for source in sources if source not in FAMILIES])
        self._entries: list[Sequence[Gripper | int]] = [[gripper] for gripper in self.named]
        self._split = split
        for family in (source for source in sources if source in FAMILIES):
            numbers = range(_SPLIT_SIZES[split])
            self._entries.append([i for i in numbers if _FINGER_CYCLE[i % len(_FINGER_CYCLE)] in FAMILIES[family]])

    def __len__(self) -> int:
        return len(self._entries)

    def pick(self, turn: int, rng: np.random.Generator) -> Gripper:
        """The entries take turns, and a family sends a random member."""
        members = self._entries[turn % len(self._entries)]
        member = members[int(rng.integers(len(members)))]
        return _generated(self._split, member) if isinstance(member, int) else member
