"""The end of each stage of `make policy`: write a run's policy as the two files that `assets/` holds."""

from dataclasses import replace
from pathlib import Path

import tyro

from grasp_envs.files import write_atomically
from grasping.models.checkpoint import read_checkpoint


def main(run: str, folder: Path, /) -> None:
    """Write policy.pth and policy.onnx into the folder. They lack all that only --resume needs."""
    stored = read_checkpoint(run)
    progress = stored.training["progress"]
    if progress["seconds"] < progress["until_seconds"]:
        raise SystemExit(f"error: the run {run} has not had all its minutes. `make policy` goes on with it.")
    teachers = {kind: {"weights": state["weights"]} for kind, state in stored.training["teachers"].items()}
    small = replace(stored, training={"teachers": teachers, "label_steps": stored.training["label_steps"]})
    write_atomically(folder / "policy.pth", small.to_bytes())
    write_atomically(folder / "policy.onnx", small.to_onnx())


if __name__ == "__main__":
    tyro.cli(main)
