"""What this machine offers: its cores, its memory, and the quotes of its shell."""

import contextlib
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    """How many this process may use, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_cgroup_numbers("", "cpu.max"),
        *_cgroup_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([count or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def free_bytes() -> int:
    """The memory that this process may still take, within a container's quota."""
    import psutil

    limits = [
        *_cgroup_numbers("", "memory.max"),
        *_cgroup_numbers("memory", "memory.limit_in_bytes"),
    ]
    # The container's own count of use includes files in the cache, which give way.
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for (limit,) in limits)])


def has_room_for_twin() -> bool:
    """Whether memory would easily hold another process of this one's size."""
    import psutil

    return free_bytes() > 2 * psutil.Process().memory_info().rss


def shell_command(*words: object) -> str:
    """A command as the user can paste it. Windows knows only double quotes."""
    texts = [str(word) for word in words]
    if sys.platform != "win32":
        return shlex.join(texts)
    return " ".join(text if re.fullmatch(r"[\w.:/\\-]+", text) else f'"{text}"' for text in texts)


def _cgroup_numbers(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each Linux control group around us that sets a limit.

    Version 2 of control groups has no name for its `controller`.
    """
    with contextlib.suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            if controller in controllers.split(","):
                for group in (Path(own), *Path(own).parents):
                    folder = CGROUPS / controller / group.relative_to("/")
                    with contextlib.suppress(OSError, ValueError):  # "max" is no limit
                        yield [int(n) for f in files for n in (folder / f).read_text().split()]
