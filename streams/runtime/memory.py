"""Spares a worker the memory management that would otherwise slow backlogs and large rounds."""

import ctypes
import gc
import platform

import pyarrow as pa

# glibc's names for them, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def reuse_freed_memory() -> None:
    """Threads share one heap, which serves blocks of up to 32 MiB and keeps up to 1 GiB free at its top."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 1 << 30):
            ctypes.CDLL(None).mallopt(option, value)
        pa.set_memory_pool(pa.system_memory_pool())


def collect_less_often() -> None:
    """A full collection walks all of torch's objects and every graph, and finds next to nothing."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 300)
