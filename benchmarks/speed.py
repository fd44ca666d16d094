"""How fast training runs, and where the learner's time goes."""

from pathlib import Path

from benchmarks.quality import Rows, from_scratch
from benchmarks.size import Size


def speed(folder: Path, size: Size) -> Rows:
    """Rates are those of the run's second half."""
    _name, run = from_scratch(folder, 10, size)
    first, settled = run["epochs"][0], run["epochs"][len(run["epochs"]) // 2 :]
    yield "start", {"first_epoch_seconds": first["seconds"], "peak_rss_bytes": run["peak_rss_bytes"]}
    attempts = settled[-1]["attempts"] - settled[0]["attempts"]
    yield "attempts_per_second", attempts / (settled[-1]["seconds"] - settled[0]["seconds"])
    labels, seconds = (sum(epoch[key] for epoch in settled) for key in ("labels", "label_seconds"))
    yield "labels_per_core_second", labels / seconds
    keys = ("decide_seconds", "other_seconds")
    yield "per_attempt", {key: sum(epoch[key] for epoch in settled[1:]) / attempts for key in keys}
