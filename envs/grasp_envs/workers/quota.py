"""The cores that this process may use, within the quota that `docker --cpus`, Kubernetes or systemd has set."""

import contextlib
import math
import os
from pathlib import Path, PurePosixPath


def core_count() -> int:
    """The cores that this process may use. A container's quota counts, rounded up."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_quota()))


def cpu_quota(root: Path = Path("/")) -> float:
    """In cores, or infinity: the tightest quota of our control groups and of those above them."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return math.inf
    quotas = [math.inf]
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")  # Version 2 names no controllers.
        group = PurePosixPath(path.lstrip("/"))
        # A container may see only its own group, at the top of the mount. The missing folders then have no quota.
        quotas += [_quota_in(mount / folder) for folder in (group, *group.parents)]
    return min(quotas)


def _quota_in(group: Path) -> float:
    """Version 2 writes "QUOTA PERIOD" in one file, and version 1 in two. No quota is "max" or -1."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for name in files for word in (group / name).read_text().split())
            if quota > 0:
                return quota / period
    return math.inf
