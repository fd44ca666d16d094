"""Time and memory for a scan near the limit of 5 million triangles, in each format that can hold one."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import trimesh

from benchmarks.quality import Rows
from benchmarks.size import Size

_AROUND, _ACROSS = 2400, 1000
"""A ring of this many quadrilaterals has 4.8 M triangles."""
_ROUGHNESS = 2e-5
"""As a scanner leaves it [m]."""


def scan(folder: Path, size: Size) -> Rows:
    # In mm, or trimesh drops the tiny faces.
    ring = trimesh.creation.torus(40, 15, size.of(_AROUND), _ACROSS, process=False)
    vertices = ring.vertices / 1000 + np.random.default_rng(0).normal(0, _ROUGHNESS, ring.vertices.shape)
    for kind in ("stl", "ply", "glb", "obj"):
        path = folder / "scan" / f"ring.{kind}"
        path.parent.mkdir(exist_ok=True)
        trimesh.Trimesh(vertices, ring.faces, process=False).export(path)
        yield kind, {"triangles": len(ring.faces), "file_bytes": path.stat().st_size} | _check(path.parent)
        path.unlink()


def _check(folder: Path) -> dict[str, float]:
    """`grasping objects check` with an empty cache. Only Linux reports the peak memory in this way."""
    code = (
        "import resource, sys; from grasping.cli import main; assert not main(['objects', 'check', sys.argv[1]]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], sum(resource.getrusage(0)[:2]))"
    )
    start, environment = time.perf_counter(), os.environ | {"GRASPING_CACHE": str(folder / f".{time.time_ns()}")}
    printed = subprocess.check_output([sys.executable, "-c", code, folder], env=environment, text=True)
    kilobytes, cpu = printed.split()[-2:]
    return {"seconds": time.perf_counter() - start, "cpu_seconds": float(cpu), "peak_rss_bytes": 1024 * int(kilobytes)}
