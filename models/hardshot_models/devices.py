"""Choosing the device, and getting the most from it."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import torch

from hardshot_models.spec.errors import ModelsError

# From glibc's malloc.h and limits.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_INT_MAX = 2**31 - 1


def choose_device(wanted: str = "auto") -> torch.device:
    """CUDA if it is there, else the CPU. Asking for CUDA by name fails without it."""
    if wanted == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if wanted not in ("cpu", "cuda"):
        raise ModelsError(f"There is no device '{wanted}'. Choose auto, cpu or cuda.")
    if wanted == "cuda" and not torch.cuda.is_available():
        raise ModelsError(
            "The device 'cuda' was asked for, but PyTorch finds no usable GPU. "
            "Check the driver with nvidia-smi, or choose 'auto' or 'cpu'."
        )
    return torch.device(wanted)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """For many tiny operations. More threads gain nothing there, and on a busy machine they spend
    most of the time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks for the rest of the process.

    By default it returns each large tensor to the kernel and faults its pages in again on the
    next step, which takes a large share of the time of training on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, _INT_MAX)
