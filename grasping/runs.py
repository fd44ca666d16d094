"""Finding runs, checkpoints and replay buffers by name."""

from pathlib import Path

from grasp_envs.errors import InputError, require
from grasp_envs.files import ASSETS

EXP = Path("exp")
SHIPPED, SHIPPED_NAME = ASSETS / "policy.pth", "shipped"
SHIPPED_ONNX = SHIPPED.with_suffix(".onnx")


def run_folder(name: str) -> Path:
    """`exp/NAME`, for a name that stays inside `exp/`."""
    folder = EXP / name
    try:
        is_inside = EXP.resolve() in folder.resolve().parents
        is_usable = not any(path.is_file() for path in (folder, *folder.parents))
    except (OSError, ValueError) as error:
        raise InputError(f"--exp '{name}' cannot name a folder: {error}.") from error
    plain = name.strip() and not Path(name).is_absolute() and ".." not in Path(name).parts
    require(plain and is_inside, f"--exp must name a folder inside exp/, which '{name}' does not.")
    require(is_usable, f"--exp {name} cannot be used: a file is in the way of the folder {folder}.")
    return folder


def is_exported(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _find(name: str, what: str) -> Path:
    for path in (EXP / name, Path(name).expanduser()):
        if name and path.exists():
            return path
    known = sorted(path.name for path in EXP.glob("*") if path.is_dir())
    raise InputError(f"no {what} '{name}': it is neither a path nor a run in exp/ ({', '.join(known) or 'none'}).")


def find_replay(name: str) -> Path:
    """The replay folder of a run name, a run folder, or itself."""
    path = _find(name, "replay buffer")
    return path / "replay_buffer" if (path / "replay_buffer").is_dir() else path


def checkpoint_files(name: str) -> list[Path]:
    """The file named, or a run's checkpoints from the newest back. A run named `shipped` goes by its path."""
    if name == SHIPPED_NAME:
        return [SHIPPED]
    path = _find(name, "checkpoint")
    if path.is_file():
        return [path]
    files = saved_checkpoints(path / "models" if (path / "models").is_dir() else path)
    require(files, f"{path} holds no checkpoint.")
    return files


def saved_checkpoints(models: Path) -> list[Path]:
    snapshots = sorted(models.glob("epoch_*.pth"), reverse=True)
    paths = [models / "latest.pth", models / "previous.pth", *snapshots, models / "best.pth"]
    return [path for path in paths if path.is_file()]
