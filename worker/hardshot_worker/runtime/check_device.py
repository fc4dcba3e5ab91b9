"""Run as a module with a device's name, it prints the device's type, or fails with the reason.

A named GPU must compute. For `auto` it only counts the GPUs, which opens no CUDA context. It is a
process of its own so that the one that asks never loads torch.
"""

import sys

from hardshot_models.devices import choose_device, present_gpus
from hardshot_models.spec.errors import ModelsError


def device_type(wanted: str) -> str:
    if wanted == "auto":
        return next(iter(present_gpus()), "cpu")
    return choose_device(wanted).type


if __name__ == "__main__":
    try:
        print(device_type(sys.argv[1]))
    except ModelsError as error:
        sys.exit(str(error))
