"""The whole service under faults, and under a greedy user.

    python -m benchmarks.soak [embedded] [celery] [greedy] [--rounds N]

It starts its own servers on loopback, and needs permission to mount a tmpfs. `embedded` and
`celery` keep users at work until each fault has struck so many times. The exit code is 1 if
anything that was acknowledged is lost or wrong.
"""

import argparse
import contextlib
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.soak import greedy
from benchmarks.soak.services import Embedded, ScaledOut, Service
from benchmarks.soak.users import Admin, Line, Uploader
from harness.receiver import receiving

UPLOADERS = 3
SECONDS_BETWEEN_FAULTS = 5
SERVICES: dict[str, Callable[[contextlib.ExitStack, Path], Service]] = {
    "embedded": Embedded,
    "celery": ScaledOut,
}


def soak(service: Service, rounds: int) -> Iterator[tuple[bool, str]]:
    """Gives each finding, and whether it is as it should be."""
    started, stop, memory = time.monotonic(), threading.Event(), []
    with receiving() as receiver:
        uploaders = [Uploader(service, number, receiver) for number in range(UPLOADERS)]
        users: list[Uploader | Line | Admin] = [*uploaders, Line(service), Admin(service)]
        with ThreadPoolExecutor(len(users)) as pool:
            working = [pool.submit(user.work, stop) for user in users]
            try:
                for _ in range(rounds):
                    service.back_up()
                    for fault in service.faults():
                        time.sleep(SECONDS_BETWEEN_FAULTS)
                        fault()
                    memory.append(service.megabytes())
            finally:
                stop.set()
        for each in working:
            each.result()
        names = ", ".join(fault.__name__ for fault in service.faults())
        yield True, f"{rounds} rounds in {time.monotonic() - started:.0f} s, each of: {names}"
        yield from service.audit()
        for user in users:
            yield from user.audit()
    yield True, f"MB after each round: {memory}"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*SERVICES, "greedy"])
    parser.add_argument("--rounds", type=int, default=5)
    given, results, passed = parser.parse_args(), sys.stdout, True
    for part in given.parts:
        # The processes' logs go to standard error.
        with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for is_right, finding in (
                greedy.measure()
                if part == "greedy"
                else soak(SERVICES[part](stack, folder), given.rounds)
            ):
                print(f"{part}: {'' if is_right else 'WRONG: '}{finding}", file=results, flush=True)
                passed &= is_right
    return passed


if __name__ == "__main__":
    sys.exit(not main())
