"""From flags to the grippers, objects and workers that scenes are played with."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from grasp_envs.errors import require
from grasp_envs.grippers.catalog import GripperSet, Split
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.folder import FolderReport, load_folder
from grasp_envs.sim.scene import Noise, Scene, draw_scene
from grasp_envs.workers.pool import Pool
from grasping.flags import WorldFlags

log = logging.getLogger("grasping")


@dataclass(frozen=True, eq=False)
class Stage:
    flags: WorldFlags
    grippers: GripperSet
    objects: ObjectSet

    @staticmethod
    def of(flags: WorldFlags, split: Split) -> "Stage":
        """Reads the user's files, so that any fault in them shows before a worker starts."""
        grippers = GripperSet(flags.gripper_types, split)
        for gripper in grippers.named:
            for warning in gripper.warnings:
                log.warning("%s: %s", gripper.name, warning)
        if flags.objects is None:
            return Stage(flags, grippers, ObjectSet(split))
        report = read_objects(Path(flags.objects).expanduser(), flags.object_units)
        reasons = [f"{name}: {reason}" for name, reason in report.rejected.items()]
        require(report.usable, "\n".join([f"no object in {flags.objects} is usable.", *reasons[:20]]))
        for reason in reasons:
            log.warning("left out %s", reason)
        return Stage(flags, grippers, ObjectSet(split, report.usable))

    def pool(self) -> Pool:
        return Pool(self.flags.workers, self.flags.gui, self.flags.ray_address, self.flags.worker_timeout)

    def scene(self, noise: Noise, vary: bool, rng: np.random.Generator) -> Scene:
        """With `vary`, for training, physical values stray, and so do the contents unless a flag fixes them."""
        flags = self.flags
        targets, obstacles, pile = flags.targets, flags.obstacle_num or 0, flags.pile
        if vary and flags.target_num is None and flags.obstacle_num is None and not pile:
            kind = rng.random()
            pile = kind < 0.1
            targets = int(rng.integers(8, 16) if pile else rng.integers(3, 7))
            obstacles = int(rng.integers(1, 4)) if kind > 0.85 else 0
        return draw_scene(self.objects.draw(targets + obstacles, rng), obstacles, pile, flags.num_cam, noise, vary, rng)


def read_objects(folder: Path, units: str) -> FolderReport:
    return load_folder(folder, units, _progress)


def _progress(paths: Sequence[Path]) -> Iterable[Path]:
    if sys.stderr.isatty():
        return track(paths, "Preparing objects", console=Console(stderr=True), transient=True)
    return _plain_progress(paths)


def _plain_progress(paths: Sequence[Path]) -> Iterator[Path]:
    for number, path in enumerate(paths):
        if number % max(len(paths) // 5, 1) == 0:
            log.info("preparing object %d of %d", number + 1, len(paths))
        yield path
