"""What the parts share. Each is a module here, whose `run(setup)` yields the lines of its report.

A part is imported only when it runs, so that what it lacks fails no other.
"""

import importlib
from dataclasses import dataclass
from pathlib import Path

BARE_PARTS = ("tests", "heads", "encoders", "training")
"""Those that need only the library's own imports."""
PARTS = (*BARE_PARTS, "serving", "paper")
PRETEND = "pretend"


@dataclass(frozen=True)
class Setup:
    device: str
    tiny: bool
    """Whether to run each step in the least size, which measures nothing."""
    data: Path
    runs: Path
    seconds: float


class PartFailedError(Exception):
    """A part ran to its end, and found something wrong."""


def print_part(name: str, setup: Setup) -> None:
    print(_describe(setup.device), flush=True)
    for line in importlib.import_module(f"{__package__}.{name}").run(setup):
        print(line, flush=True)


def _describe(device: str) -> str:
    """Fails if the device cannot compute."""
    import torch  # noqa: PLC0415

    from hardshot_models.devices import choose_device  # noqa: PLC0415

    chosen = choose_device(device)
    name = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type
    return f"Device: {name}; PyTorch {torch.__version__}; {torch.get_num_threads()} CPU threads"
