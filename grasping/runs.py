"""Turns the names that users give for runs, checkpoints and replay buffers into paths."""

from pathlib import Path

from grasp_envs.errors import InputError, require
from grasp_envs.files import ASSETS

EXP = Path("exp")  # Each run has a folder in here, under the working directory.
SHIPPED_NAME = "shipped"  # Wherever a checkpoint is named, this stands for the policy that comes with the package.
SHIPPED = ASSETS / "policy.pth"
SHIPPED_ONNX = ASSETS / "policy.onnx"  # This is the same policy, for the light install.


def run_folder(name: str) -> Path:
    """Return `exp/NAME`, and refuse a name that leads out of `exp/`."""
    folder = EXP / name
    try:
        is_inside = EXP.resolve() in folder.resolve().parents
        is_usable = not any(path.is_file() for path in (folder, *folder.parents))
    except (OSError, ValueError) as error:
        raise InputError(f"--exp '{name}' cannot name a folder: {error}.") from error
    is_plain = name.strip() and not Path(name).is_absolute() and ".." not in Path(name).parts
    require(is_plain and is_inside, f"--exp must name a folder inside exp/, which '{name}' does not.")
    require(is_usable, f"--exp {name} cannot be used: a file is in the way of the folder {folder}.")
    return folder


def is_exported(name: str) -> bool:
    return name.lower().endswith(".onnx")


def find_replay(name: str) -> Path:
    """Find the replay folder, given a run's name, a run's folder, or that folder itself."""
    path = _find(name, "replay buffer")
    return path / "replay_buffer" if (path / "replay_buffer").is_dir() else path


def checkpoint_files(name: str) -> list[Path]:
    """List the file that is named, or a run's checkpoints. A run that is called `shipped` must go by its path."""
    if name == SHIPPED_NAME:
        return [SHIPPED]
    path = _find(name, "checkpoint")
    if path.is_file():
        return [path]
    files = saved_checkpoints(path / "models" if (path / "models").is_dir() else path)
    require(files, f"{path} holds no checkpoint.")
    return files


def saved_checkpoints(models: Path) -> list[Path]:
    """List the checkpoints in a run's `models` folder in the order to try them, which starts with the newest."""
    snapshots = sorted(models.glob("epoch_*.pth"), reverse=True)
    paths = [models / "latest.pth", models / "previous.pth", *snapshots, models / "best.pth"]
    return [path for path in paths if path.is_file()]


def _find(name: str, what: str) -> Path:
    for path in (EXP / name, Path(name).expanduser()):
        if name and path.exists():
            return path
    known = sorted(path.name for path in EXP.glob("*") if path.is_dir())
    raise InputError(f"no {what} '{name}': it is neither a path nor a run in exp/ ({', '.join(known) or 'none'}).")
