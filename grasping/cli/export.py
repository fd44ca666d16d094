"""`grasping export`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from grasp_envs.errors import require
from grasping.cli.common import check_output, parse, write_bytes
from grasping.installs import require_installed
from grasping.runs import SHIPPED_NAME, is_exported


@dataclass(frozen=True, kw_only=True)
class Export:
    """Write a policy as an ONNX file, which Policy.load opens without torch."""

    load_checkpoint: str = SHIPPED_NAME
    """A run or a .pth file."""
    output: Path = Path("policy.onnx")


def export(arguments: Sequence[str]) -> None:
    flags = parse(Export, "export", arguments)
    require(is_exported(flags.output.name), f"--output must end in .onnx, which {flags.output} does not.")
    check_output(flags.output, "--output")
    require_installed("exporting", "torch", "onnx")
    from grasping.models.checkpoint import read_checkpoint

    write_bytes(flags.output, read_checkpoint(flags.load_checkpoint).to_onnx())
    print(f"Policy: {flags.output}")
