"""Finding out about the device without loading torch into this process."""

import ctypes
import functools
import subprocess
import sys

from hardshot.errors import SetupError
from hardshot.settings import Settings
from hardshot_models.spec.chosen_device import chosen_device

_NVIDIA_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def check_device(settings: Settings) -> None:
    """Fail at the start, not at the first job, if a GPU is asked for and cannot compute."""
    if settings.device not in ("auto", "cpu"):
        _ask_torch(settings.device)


def worker_device(settings: Settings) -> str:
    """The type of the device that this worker computes on, or before its first job, is likely to.
    Nothing is computed to find out, so no memory is taken from a GPU."""
    if settings.device != "auto":
        return settings.device
    return chosen_device() or _likely_device()


@functools.cache
def _likely_device() -> str:
    return _ask_torch("auto") if _has_gpu_driver() else "cpu"


def _has_gpu_driver() -> bool:
    try:
        ctypes.CDLL(_NVIDIA_DRIVER)
    except OSError:
        return sys.platform == "darwin"
    return True


def _ask_torch(device: str) -> str:
    command = [sys.executable, "-P", "-m", "hardshot_worker.runtime.check_device", device]
    check = subprocess.run(command, capture_output=True, text=True, check=False)
    if check.returncode:
        raise SetupError(f"HARDSHOT_DEVICE: {check.stderr.strip()}")
    return check.stdout.strip()
