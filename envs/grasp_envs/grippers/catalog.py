"""Several grippers at once: the set that `--gripper_types` names, from which each episode draws its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from grasp_envs.errors import require
from grasp_envs.grippers.families import CUPS, FAMILIES, Split, family_members
from grasp_envs.grippers.gripper import Gripper, generated_gripper


class GripperSet:
    """Grippers and families of them. A family stands for its members in one split, which are built when first used."""

    def __init__(self, sources: Sequence[str], split: Split) -> None:
        require(sources, "--gripper_types needs at least one gripper.")
        self.named = with_distinct_names([Gripper.load(source) for source in sources if source not in FAMILIES])
        self._entries: list[Sequence[Gripper | int]] = [[gripper] for gripper in self.named]
        self._entries += [family_members(source, split) for source in sources if source in FAMILIES]
        self._is_cup = [gripper.is_cup for gripper in self.named]
        self._is_cup += [source == CUPS for source in sources if source in FAMILIES]
        self._split = split

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def has_hands(self) -> bool:
        return not all(self._is_cup)

    @property
    def has_cups(self) -> bool:
        return any(self._is_cup)

    def one_of_each_kind(self, rng: np.random.Generator) -> list[Gripper]:
        """Draw a hand and a cup, or just the one kind that the set holds."""
        turns = (np.flatnonzero(np.equal(self._is_cup, kind)) for kind in (False, True))
        return [self.pick(int(rng.choice(own)), rng) for own in turns if len(own)]

    def pick(self, turn: int, rng: np.random.Generator) -> Gripper:
        """Return the gripper of the entry whose turn it is. If that entry is a family, draw one of its members."""
        members = self._entries[turn % len(self._entries)]
        member = members[int(rng.integers(len(members)))]
        return generated_gripper(self._split, member) if isinstance(member, int) else member


def with_distinct_names(grippers: Sequence[Gripper]) -> list[Gripper]:
    """Rename a second gripper of one name to `name_2`, and so on. Many vendors call their file model.urdf."""
    named: dict[str, Gripper] = {}
    for gripper in grippers:
        name, count = gripper.name, 1
        while name in named:
            count += 1
            name = f"{gripper.name}_{count}"
        named[name] = gripper if count == 1 else replace(gripper, name=name)
    return list(named.values())
