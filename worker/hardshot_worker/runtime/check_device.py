"""Run as a module with a device's name, it prints the device's type, or fails with the reason.

It is a process of its own so that the one that asks never loads torch.
"""

import sys

from hardshot_models.devices import choose_device
from hardshot_models.spec.errors import ModelsError

if __name__ == "__main__":
    try:
        print(choose_device(sys.argv[1]).type)
    except ModelsError as error:
        sys.exit(str(error))
