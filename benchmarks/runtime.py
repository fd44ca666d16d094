"""The light install: its size, how near its grasps are to the full one's, and what one `predict` command costs."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.decision import INTRINSICS, T_WORLD_CAMERA, five_boxes
from benchmarks.quality import Rows
from benchmarks.size import Size

_ROOT, _SCENES, _COMMANDS = Path(__file__).parents[1], 50, 7
_BEST_GRASPS = """
import json, sys, cv2, numpy as np
from grasping import DepthView, Gripper, Policy
policy, hands = Policy.load(), [Gripper.load(name) for name in ("parallel_80", "three_finger", "suction_30")]
K, T = np.loadtxt("K.txt"), np.loadtxt("pose.txt")
views = (DepthView(cv2.imread(name, cv2.IMREAD_UNCHANGED), K, T) for name in sys.argv[1:])
grasps = [policy.predict(view, hands[number % 3], max_tilt=0.8)[0] for number, view in enumerate(views)]
print(json.dumps([[*grasp.position, grasp.score] for grasp in grasps]))
"""
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def runtime(folder: Path, size: Size) -> Rows:
    light = folder.resolve() / "light"
    plain = {name: each for name, each in os.environ.items() if name not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}
    if not light.exists():
        subprocess.run([sys.executable, "-m", "venv", light], check=True)
        install = [light / "bin/pip", "install", "--quiet", "--no-compile", _ROOT / "deploy/runtime"]
        subprocess.run(install, check=True, env=plain)
    yield "bytes", _bytes_in(light)

    rng, names = np.random.default_rng(0), [f"depth_{number}.png" for number in range(size.of(_SCENES))]
    for name in names:
        cv2.imwrite(str(folder / name), np.rint(1000 * five_boxes(rng) + rng.normal(size=(480, 640))).astype(np.uint16))
    np.savetxt(folder / "K.txt", INTRINSICS)
    np.savetxt(folder / "pose.txt", T_WORLD_CAMERA)
    own, full = (
        np.array(json.loads(subprocess.check_output([each, "-c", _BEST_GRASPS, *names], cwd=folder, env=environment)))
        for each, environment in ((light / "bin/python", plain), (sys.executable, None))
    )
    metres, score = np.linalg.norm(own[:, :3] - full[:, :3], axis=1).max(), np.abs(own - full)[:, 3].max()
    yield "largest_difference", {"metres": metres, "score": score, "scenes": len(names)}

    flags, rows = f"predict --depth {names[0]} --intrinsics K.txt --pose pose.txt --gripper parallel_80".split(), []
    for _ in range(size.of(_COMMANDS)):
        start = time.perf_counter()
        peak = subprocess.check_output(
            [sys.executable, "-S", "-c", _PEAK, light / "bin/grasping", *flags], cwd=folder, env=plain
        )
        rows.append((time.perf_counter() - start, int(peak)))
    yield "predict", dict(zip(("seconds", "peak_rss_bytes"), np.median(rows, axis=0), strict=True))
    yield "bytes_after_use", _bytes_in(light)


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
