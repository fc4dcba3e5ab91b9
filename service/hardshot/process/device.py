"""Asking another process about the device, so that this one need not load torch."""

import subprocess
import sys

from hardshot.errors import SetupError
from hardshot.settings import Settings


def working_device(settings: Settings) -> str:
    """The type of the device that a new worker would compute on. Fails if it cannot."""
    if settings.device == "cpu":
        return settings.device
    command = [sys.executable, "-P", "-m", "hardshot_worker.runtime.check_device", settings.device]
    check = subprocess.run(command, capture_output=True, text=True, check=False)
    if check.returncode:
        raise SetupError(f"HARDSHOT_DEVICE: {check.stderr.strip()}")
    return check.stdout.strip()
