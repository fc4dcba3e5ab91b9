"""Measuring a deep image's values. A large one is decoded in a short-lived child process, since
it takes hundreds of megabytes and the API's process would keep them."""

import json
import subprocess
import sys
import threading
from dataclasses import astuple
from pathlib import Path

from hardshot_models import images
from hardshot_models.images import Extent, PixelLimits
from hardshot_models.spec.errors import ImageError

MOST_PIXELS_IN_PROCESS = 4_200_000
_MOST_SECONDS = 120
_one_child = threading.Lock()


def measure(source: Path | bytes, limits: PixelLimits) -> Extent:
    if images.check_image(source, limits).pixels <= MOST_PIXELS_IN_PROCESS:
        return images.measure_extent(source, limits)
    content, file = (source, "-") if isinstance(source, bytes) else (b"", str(source))
    command = [sys.executable, "-P", "-m", __name__, file, *map(str, astuple(limits))]
    try:
        with _one_child:
            child = subprocess.run(
                command, input=content, stdout=subprocess.PIPE, timeout=_MOST_SECONDS, check=True
            )
    except subprocess.SubprocessError as error:
        raise ImageError("could not be decoded in the time and memory that there is") from error
    if isinstance(answer := json.loads(child.stdout), str):
        raise ImageError(answer)
    return Extent(*answer)


if __name__ == "__main__":
    name, pixel_limits = sys.argv[1], PixelLimits(*map(int, sys.argv[2:]))
    try:
        image = sys.stdin.buffer.read() if name == "-" else name
        print(json.dumps(astuple(images.measure_extent(image, pixel_limits))))
    except ImageError as fault:
        print(json.dumps(str(fault)))
