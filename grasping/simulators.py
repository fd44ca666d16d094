"""Makes what `WorldFlags` ask for: a sampler of episodes with its grippers and objects, and a pool of simulators."""

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from grasp_envs.errors import require
from grasp_envs.grippers.catalog import GripperSet, Split
from grasp_envs.grippers.gripper import Gripper
from grasp_envs.objects.catalog import ObjectSet
from grasp_envs.objects.folder import FolderReport, load_folder
from grasp_envs.sim.episode import EpisodeSampler
from grasp_envs.sim.scene import SceneSettings
from grasp_envs.workers.pool import Pool
from grasping.flags import WorldFlags
from grasping.installs import require_installed

_MOST_REASONS = 20  # If no object is usable, the error says why for this many, so that it fits on a screen.
_PROGRESS_LINES = 5  # Without a terminal, preparing objects logs about this many lines in place of a bar.

log = logging.getLogger("grasping")


def load_sampler(flags: WorldFlags, settings: SceneSettings, split: Split) -> EpisodeSampler:
    """Make the sampler of episodes. This reads the user's files, so that a fault shows before any worker starts."""
    require_installed("the simulator", "pybullet")
    grippers = GripperSet(flags.gripper_types, split)
    for gripper in grippers.named:
        warned_about(gripper)
    if flags.objects is None:
        return EpisodeSampler(grippers, ObjectSet(split, wide=flags.is_wide), settings)
    report = read_objects(Path(flags.objects).expanduser(), flags.object_units, flags.density)
    reasons = [f"{name}: {reason}" for name, reason in report.rejected.items()]
    require(report.usable, "\n".join([f"no object in {flags.objects} is usable.", *reasons[:_MOST_REASONS]]))
    for reason in reasons:
        log.warning("left out %s", reason)
    objects = ObjectSet(split, report.usable, flags.is_wide)
    fitting = objects.own_that_fit(settings.bin)
    if too_large := [solid.name for solid in report.usable if not solid.fits(settings.bin)]:
        log.warning("%d objects fit the bin; left out %s", len(fitting), ", ".join(too_large))
    return EpisodeSampler(grippers, objects, settings)


def warned_about(gripper: Gripper) -> Gripper:
    """Log a gripper's warnings, and return the gripper."""
    for warning in gripper.warnings:
        log.warning("%s: %s", gripper.name, warning)
    return gripper


def start_pool(flags: WorldFlags) -> Pool:
    return Pool(flags.workers, flags.gui, flags.ray_address, flags.worker_timeout)


def read_objects(folder: Path, units: str, density: float) -> FolderReport:
    return load_folder(folder, units, _progress, density)


def _progress(paths: Sequence[Path]) -> Iterable[Path]:
    if sys.stderr.isatty():
        return track(paths, "Preparing objects", console=Console(stderr=True), transient=True)
    return _plain_progress(paths)


def _plain_progress(paths: Sequence[Path]) -> Iterator[Path]:
    for number, path in enumerate(paths):
        if number % max(len(paths) // _PROGRESS_LINES, 1) == 0:
            log.info("preparing object %d of %d", number + 1, len(paths))
        yield path
