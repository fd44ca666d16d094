"""Running `grasping` as a user would, in a scratch folder."""

import contextlib
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil


def _start(folder: Path, words: tuple[object, ...]) -> psutil.Popen:
    return psutil.Popen([sys.executable, "-m", "grasping", *map(str, words)], cwd=folder, stdout=subprocess.DEVNULL)


def _check(process: psutil.Popen) -> None:
    if process.wait():
        raise RuntimeError(f"{process.args} exited with status {process.returncode}")


def run(folder: Path, *words: object) -> None:
    _check(_start(folder, words))


def train(folder: Path, name: str, *flags: object) -> dict[str, Any]:
    """The run's metrics, and the most memory that its processes held together. A finished run is not repeated."""
    record = folder / f"{name}.json"
    if not record.exists():
        process, peak = _start(folder, ("train", "--exp", name, *flags)), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
                process.wait(5)
        _check(process)
        lines = (folder / "exp" / name / "metrics.jsonl").read_text().splitlines()
        record.write_text(json.dumps({"peak_rss_bytes": peak, "epochs": [json.loads(line) for line in lines]}))
    return json.loads(record.read_text())


def evaluate(folder: Path, *flags: object, keep_records: bool = False) -> dict[str, Any]:
    run(folder, "evaluate", "--json", "result.json", *flags)
    text = (folder / "result.json").read_text()
    result = json.loads(text, object_hook=None if keep_records else _without_details)
    attempts = [each for record in json.loads(text)["records"] for each in record["attempts"]]
    return result | calibration([(each["score"], each["outcome"] == "success") for each in attempts])


def calibration(attempts: Sequence[tuple[float | None, bool]]) -> dict[str, float]:
    """Does a score of 0.9 mean 90%? The expected calibration error in ten bins, of the attempts that have a score."""
    scores, successes = np.array(attempts, float).reshape(-1, 2).T
    scores, successes = scores[np.isfinite(scores)], successes[np.isfinite(scores)]
    if not len(scores):
        return {}
    bins = np.minimum(scores * 10, 9).astype(int)
    return {"calibration_error": float(np.abs(np.bincount(bins, scores - successes)).sum() / len(scores))}


def _without_details(result: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in result.items() if key not in ("records", "by_object")}
