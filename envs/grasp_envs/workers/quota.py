"""The CPU time that Linux allows this process, as `docker --cpus`, Kubernetes and systemd set it."""

import contextlib
import math
from pathlib import Path, PurePosixPath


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
