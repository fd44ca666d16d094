"""Everything that can be decided, and refused, before a worker starts or a file is written."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from grasp_envs.errors import require
from grasping.replay.datasets import check_source
from grasping.replay.folder import Folder
from grasping.runs import checkpoint_files, find_replay, read_checkpoint, run_folder, saved_checkpoints
from grasping.stage import Stage
from grasping.training.run import Run
from grasping.training.settings import Settings

if TYPE_CHECKING:
    from grasping.model.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class Plan:
    settings: Settings
    run: Run
    stage: Stage | None
    """None with --learn_only."""
    sources: list[Path]
    """Replay folders to load."""
    start: "Checkpoint | None"
    continues: bool
    """Whether `start` is this run's own, so that its counters and random state go on too."""
    new_minutes: bool
    """Whether --minutes counts from now, and not from when the run first began."""

    @property
    def first_epoch(self) -> int:
        loads_both = self.settings.load_replay_buffer and self.settings.load_checkpoint != "shipped"
        return self.start.epoch if self.start and (self.continues or loads_both) else 0


def make_plan(settings: Settings, given: set[str]) -> Plan:
    """`given` names the flags that were on the command line."""
    run = Run(run_folder(settings.exp))
    saved = run.saved_settings() if settings.resume else {}
    settings = settings.resumed(saved, given) if saved else settings
    settings.check()

    # A run that has saved a checkpoint has loaded all that it was asked to then.
    has_started = bool(saved and saved_checkpoints(run.models))
    names = [name for name in settings.load_replay_buffer if not has_started or name not in saved["load_replay_buffer"]]
    sources = [find_replay(name) for name in names]
    checkpoint = str(run.folder.resolve()) if has_started else settings.load_checkpoint
    if has_started:
        same = settings.load_checkpoint == saved["load_checkpoint"] or _is_own(settings.load_checkpoint, run)
        require(same, f"--resume goes on from the weights of {settings.exp}. To load others, start another --exp.")
    elif checkpoint is None and settings.collect_only and not settings.warmup_policy:
        checkpoint = "shipped"
    continues = _is_own(checkpoint, run)
    if run.exists and not settings.resume:
        require(
            continues and run.replay.resolve() in [source.resolve() for source in sources],
            f"the run {run.folder} already exists. Pass --resume to continue it, or choose another --exp.",
        )
        run.saved_settings()
    for source in sources:
        check_source(source)
    has_attempts = sources or (settings.resume and Folder(run.replay).shards())
    require(has_attempts or not settings.learn_only, "--learn_only needs stored attempts: pass --load_replay_buffer.")

    stage = None if settings.learn_only else Stage.of(settings, "train")
    if settings.gpu not in (None, -1):
        from grasping.devices import pick_device  # Only if need be, because importing torch takes seconds.

        pick_device(settings.gpu)
    start = read_checkpoint(checkpoint) if checkpoint else None
    if start and (own := start.network.model_type) != settings.model_type:
        require("model_type" not in given, f"--model_type is {settings.model_type}, but the checkpoint's is {own}.")
        settings = replace(settings, model_type=own)
    plan = Plan(settings, run, stage, sources, start, continues, "minutes" in given or not has_started)
    require(
        continues or settings.epoch is None or settings.epoch > plan.first_epoch,
        f"--epoch is {settings.epoch}, but with both load flags the run starts from the checkpoint's epoch, "
        f"{plan.first_epoch}. Give a later epoch, or --minutes.",
    )
    return plan


def _is_own(checkpoint: str | None, run: Run) -> bool:
    return checkpoint is not None and checkpoint_files(checkpoint)[0].resolve().parent == run.models.resolve()
