"""Choosing the device, and getting the most from it."""

import contextlib
import ctypes
import functools
import gc
import platform
import re
import typing
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from hardshot_models.spec.catalogue import DeviceChoice
from hardshot_models.spec.chosen_device import note_chosen_device
from hardshot_models.spec.errors import DeviceError
from hardshot_models.spec.slowdowns import note_slowdown

T = TypeVar("T")

# From glibc's malloc.h and limits.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_INT_MAX = 2**31 - 1

_CPU_PIXELS_A_BATCH = 2**18
_MOST_IMAGES_A_BATCH = 256
_BYTES_A_PIXEL = 4096  # Four times what ResNet-12, the hungriest backbone, needs without gradients.
_ASSUMED_BYTES = 2**33
_FULL_CARD = re.compile(r"out of memory|ALLOC(ATION)?_FAILED|NOT_INITIALIZED.*cublasCreate")


def choose_device(wanted: str = "auto") -> torch.device:
    """For `auto`, a GPU that can compute, or else the CPU. A named device must be able to."""
    if wanted not in (choices := typing.get_args(DeviceChoice)):
        raise DeviceError(f"There is no device '{wanted}'. Choose from: {', '.join(choices)}.")
    if wanted == "auto":
        device = _first_that_computes()
        note_chosen_device(device.type)
        return device
    if wanted != "cpu" and wanted not in present_gpus():
        raise DeviceError(
            f"The device '{wanted}' was asked for, but PyTorch finds no usable GPU. "
            "Check the driver, or choose 'auto' or 'cpu'."
        )
    return check_device(torch.device(wanted))


def present_gpus() -> list[str]:
    """The kinds of GPU that PyTorch finds, best first. Looking opens no CUDA context."""
    return [kind for kind in ("cuda", "mps") if torch.get_device_module(kind).is_available()]


def _first_that_computes() -> torch.device:
    # PyTorch still counts a card whose driver is too old for it, and the check says so.
    for kind in present_gpus() or (["cuda"] if torch.cuda.device_count() else []):
        try:
            return check_device(torch.device(kind))
        except DeviceError as error:
            note_slowdown("device", f"{error} The CPU is used instead.")
    return torch.device("cpu")


def check_device(device: torch.device) -> torch.device:
    """Run a convolution. `is_available()` is also true of a card that this build of PyTorch has no
    kernels for, and of one that a fault has left unusable for the rest of the process."""
    try:
        ones = torch.ones(1, 3, 3, 3, device=device)
        total = functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            return device  # It is full, which may pass, and not broken.
        cause = str(error).strip().partition("\n")[0]
    else:
        if total == ones.numel():
            return device
        cause = "it gave a wrong result"
    raise DeviceError(
        f"The device '{device.type}' cannot run a convolution ({cause}). "
        f"Check that PyTorch {torch.__version__} supports this card and its driver."
    )


def is_out_of_memory(error: Exception) -> bool:
    """`OutOfMemoryError` comes only from PyTorch's CUDA allocator. The driver, cuBLAS, cuDNN and
    MPS report a full card as other kinds of `RuntimeError`, which only their words tell apart."""
    says_so = isinstance(error, RuntimeError) and bool(_FULL_CARD.search(str(error)))
    return says_so or isinstance(error, torch.OutOfMemoryError)


def has_native_bfloat16(device: torch.device) -> bool:
    """Hardware without it, such as a T4, emulates it more slowly than it computes in float32."""
    if device.type == "cpu":
        allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # A setting can forbid it.
        return allowed and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def images_a_batch(device: torch.device, image_size: int) -> int:
    """How many images to embed at once: what fits a CPU's caches, or a GPU's free memory."""
    if device.type == "cpu":
        return max(1, _CPU_PIXELS_A_BATCH // image_size**2)
    free = _ASSUMED_BYTES
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + cached
    return max(1, min(free // (_BYTES_A_PIXEL * image_size**2), _MOST_IMAGES_A_BATCH))


def within_memory(work: Callable[[Tensor], T], batch: Tensor) -> list[T]:
    """The result for the whole batch, or for each of as many halves as the device needs."""
    try:
        return [work(batch)]
    except RuntimeError as error:
        if len(batch) == 1 or not is_out_of_memory(error):
            raise
    # Outside the handler, whose traceback keeps the failed attempt's tensors.
    return [result for half in batch.tensor_split(2) for result in within_memory(work, half)]


def release_memory(device: torch.device) -> None:
    """Give back what PyTorch and glibc keep for reuse, for other processes to have."""
    if device.type != "cpu":
        gc.collect()
        torch.get_device_module(device).empty_cache()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def cores() -> int:
    """How many this process may use: PyTorch's number of threads, before `one_thread` lowers it."""
    return torch.get_num_threads()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Run a block of many tiny operations on one thread. More threads gain nothing there, and on a
    busy machine they spend most of the time waiting for each other."""
    cores()  # It is noted first.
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
