"""Tuning the C allocator for repeated passes of the same size."""

import ctypes
import functools
import platform


@functools.cache
def tune_allocator() -> None:
    """Let glibc's allocator keep up to 1 GB of freed memory, which speeds up attacks and training on a CPU.

    By default it returns activations to the kernel after each pass, and the next pass faults them in again. The
    setting holds for the whole process and cannot be undone, so library calls never make it: the `feint` command
    does, and a Python program may call this once. Without glibc it does nothing.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold, mmap_threshold = -1, -3
    libc = ctypes.CDLL(None)
    # glibc up to 2.34 accepts at most 32 MiB. Setting the trim threshold alone would freeze the mmap threshold low.
    if any(libc.mallopt(mmap_threshold, size) for size in (2**28, 2**25)):
        libc.mallopt(trim_threshold, 2**30)
