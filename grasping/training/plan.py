"""Everything that can be decided, and refused, before a worker starts or a file is written."""

import copy
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from grasp_envs.attempt import content_hash
from grasp_envs.errors import InputError, require
from grasp_envs.geometry.convex import all_vertices
from grasp_envs.grippers.catalog import GripperSet
from grasp_envs.grippers.families import CUPS
from grasp_envs.sim.episode import EpisodeSampler
from grasping.replay.datasets import LEDGER, check_source
from grasping.replay.folder import Folder
from grasping.runs import SHIPPED_NAME, checkpoint_files, find_replay, run_folder, saved_checkpoints
from grasping.simulators import load_sampler
from grasping.training.run_folder import RunFolder, SavedArgs
from grasping.training.settings import DEFAULT_TOOLS, DERIVED, Settings

if TYPE_CHECKING:
    from grasping.models.checkpoint import Checkpoint

log = logging.getLogger("grasping")


@dataclass(frozen=True, eq=False, kw_only=True)
class Plan:
    asked: SavedArgs  # The run that was asked for. Settings that depend on the attempts are still open.
    run: RunFolder
    sampler: EpisodeSampler | None  # There is none with --learn_only.
    sources: list[Path]  # Replay folders to load.
    start: "Checkpoint | None"
    continues: bool  # Whether `start` is this run's own, so that its counters and random state go on too.
    new_minutes: bool  # Whether --minutes counts from now, and not from when the run first began.

    @property
    def settings(self) -> Settings:
        return self.asked.settings

    @property
    def first_epoch(self) -> int:
        loads_both = self.settings.load_replay_buffer and self.settings.load_checkpoint not in (None, SHIPPED_NAME)
        return self.start.epoch if self.start and (self.continues or loads_both) else 0


def make_plan(flags: Settings, given: set[str]) -> Plan:
    """`given` names the flags that were on the command line."""
    run = RunFolder(run_folder(flags.exp))
    saved = run.saved() if flags.resume else None
    settings, derived = saved.resumed(flags, given) if saved else (flags, ())
    settings = settings.with_bounds_giving_way(given)
    settings.check()

    started = saved if saved and saved_checkpoints(run.models) else None
    sources, checkpoint = _sources(settings, run, started, given), _checkpoint(settings, run, started)
    continues = _is_own(checkpoint, run)
    _check_folder(settings, run, sources, continues)
    sampler = _sampler(settings)
    settings, start = _with_model(settings, checkpoint, given)
    if start and settings.gripper_types == DEFAULT_TOOLS and not _may_meet_cups(start, settings):
        settings = replace(settings, gripper_types=tuple(name for name in DEFAULT_TOOLS if name != CUPS))
        sampler = sampler and replace(sampler, grippers=GripperSet(settings.gripper_types, "train"))

    derived = tuple(name for name in DERIVED if name in derived or getattr(settings, name) is None)
    asked = SavedArgs(settings, derived, saved.loaded_attempts if saved else 0, _input_hashes(sampler, settings, saved))
    new_minutes = "minutes" in given or not started
    plan = Plan(
        asked=asked,
        run=run,
        sampler=sampler,
        sources=sources,
        start=start,
        continues=continues,
        new_minutes=new_minutes,
    )
    require(
        continues or settings.epoch is None or settings.epoch > plan.first_epoch,
        f"--epoch is {settings.epoch}, but with both load flags the run starts from the checkpoint's epoch, "
        f"{plan.first_epoch}. Give a later epoch, or --minutes.",
    )
    return plan


def _sampler(settings: Settings) -> EpisodeSampler | None:
    if settings.learn_only:
        return None
    sampler = load_sampler(settings, settings.scene_settings(), "train")
    sampler.objects.draw(1, np.random.default_rng(0), settings.bin)  # If none fits the bin, no worker has to say so.
    return sampler


def _may_meet_cups(start: "Checkpoint", settings: Settings) -> bool:
    """Whether the model knows cups, or would learn of them in this run."""
    model = copy.deepcopy(start.model)
    if not settings.collect_only:
        model.meet(hands=True, cups=True)
    return model.knows_cups


def _sources(settings: Settings, run: RunFolder, started: SavedArgs | None, given: set[str]) -> list[Path]:
    """A resumed run looks in its sources again, since a robot may have logged more."""
    if started and "load_replay_buffer" not in given and not (run.replay / LEDGER).exists():
        return []  # Release 4aaf090 kept no record of what it had loaded.
    sources = []
    for name in settings.load_replay_buffer:
        try:
            check_source(source := find_replay(name))
            sources.append(source)
        except InputError as error:
            if not (started and name in started.settings.load_replay_buffer):
                raise
            log.warning("%s Going on with what was loaded from it before.", error)
    return sources


def _checkpoint(settings: Settings, run: RunFolder, started: SavedArgs | None) -> str | None:
    if started:
        same = settings.load_checkpoint == started.settings.load_checkpoint or _is_own(settings.load_checkpoint, run)
        require(same, f"--resume goes on from the weights of {settings.exp}. To load others, start another --exp.")
        return str(run.path.resolve())
    if settings.load_checkpoint is None and settings.collect_only and not settings.warmup_policy:
        return SHIPPED_NAME
    return settings.load_checkpoint


def _is_own(checkpoint: str | None, run: RunFolder) -> bool:
    return checkpoint is not None and checkpoint_files(checkpoint)[0].resolve().parent == run.models.resolve()


def _check_folder(settings: Settings, run: RunFolder, sources: list[Path], continues: bool) -> None:
    if run.exists and not settings.resume:
        require(
            continues and run.replay.resolve() in [source.resolve() for source in sources],
            f"the run {run.path} already exists. Pass --resume to continue it, or choose another --exp.",
        )
        run.saved()
    require(
        continues or not (run.metrics.is_file() and run.metrics.stat().st_size),
        f"{run.path} has trained before, but {run.models} holds no checkpoint to resume from. Put it back, or start "
        f"another --exp with --load_replay_buffer {run.path}.",
    )
    has_attempts = sources or (settings.resume and Folder(run.replay).shards())
    require(has_attempts or not settings.learn_only, "--learn_only needs stored attempts: pass --load_replay_buffer.")


def _with_model(settings: Settings, checkpoint: str | None, given: set[str]) -> "tuple[Settings, Checkpoint | None]":
    """The checkpoint to start from, and the settings with its model type."""
    if not (checkpoint or settings.model or settings.gpu not in (None, -1)):
        return settings, None
    # Only now, because importing torch takes seconds.
    from grasping.models.checkpoint import import_model, read_checkpoint
    from grasping.models.devices import pick_device
    from grasping.models.model import check_model

    pick_device(settings.gpu)
    named = None
    if settings.model:
        model = import_model(settings.model)(settings.model_type)
        check_model(model)
        named = model.architecture
    if not checkpoint:
        return settings, None
    start = read_checkpoint(checkpoint, settings.model)
    architecture, own_type = start.model.architecture, start.model.model_type
    require(named in (None, architecture), f"--model is a '{named}', but the checkpoint holds a '{architecture}'.")
    is_agreed = own_type == settings.model_type or "model_type" not in given
    require(is_agreed, f"--model_type is {settings.model_type}, but the checkpoint's is {own_type}.")
    return replace(settings, model_type=own_type), start


def _input_hashes(sampler: EpisodeSampler | None, settings: Settings, saved: SavedArgs | None) -> dict[str, str]:
    """A hash of each file that the flags name. It warns of those that have changed since they were saved."""
    before = saved.inputs if saved else {}
    if sampler is None:
        return before
    now = {f"the gripper {gripper.name}": content_hash(gripper.document) for gripper in sampler.grippers.named}
    if settings.objects:
        shapes = (all_vertices(solid.pieces).round(5).tobytes() + b"%.4g" % solid.mass for solid in sampler.objects.own)
        now[f"the folder {settings.objects}"] = content_hash(b"".join(shapes))
    for name in (name for name in now if before.get(name, now[name]) != now[name]):
        log.warning("%s has changed since this run last used it. The stored attempts were made with the old one.", name)
    return now
