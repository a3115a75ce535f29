"""CPU count and process-wide CPU settings. This module does not import torch."""

import contextlib
import ctypes
import math
import os
import platform
from pathlib import Path

# Idle OpenMP threads spin for milliseconds by default, which on busy cores starves the thread that they wait for. This
# spin count still covers the gap between two operations. KMP_BLOCKTIME is the equivalent for LLVM's OpenMP.
OPENMP_SPIN_SETTINGS = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0"}
# Parameters of glibc's mallopt().
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def get_cpu_count() -> int:
    """Return the number of cores that this process may use, limited by any cgroup CPU quota."""
    return max(1, min([os.process_cpu_count() or 1, *map(math.ceil, read_cpu_quotas())]))


def read_cpu_quotas(
    membership_file: Path = Path("/proc/self/cgroup"), mount_point: Path = Path("/sys/fs/cgroup")
) -> list[float]:
    """Return the CPU quotas, in cores, of this process's cgroups and of their ancestors."""
    quotas = []
    for line in membership_file.read_text().splitlines() if membership_file.exists() else []:
        _, controllers, group = line.split(":", 2)
        file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # cgroup v1 or v2
        for ancestor in (Path(group), *Path(group).parents):
            directory = Path(mount_point, controllers, *ancestor.parts[1:])
            with contextlib.suppress(OSError):
                quota, period = " ".join((directory / name).read_text() for name in file_names).split()
                if quota.isdecimal():  # "max" or -1 means unlimited
                    quotas.append(int(quota) / int(period))
    return quotas


def configure_openmp_spin() -> None:
    """Shorten OpenMP's spin wait, unless the user has configured it. Call this before importing torch."""
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in OPENMP_SPIN_SETTINGS.items():
            os.environ.setdefault(name, value)


def configure_malloc() -> None:
    """Stop glibc from returning large blocks to the kernel, which would zero each activation's pages again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 1 << 30)
