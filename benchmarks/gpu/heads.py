"""Each shipped model's head and assessor on the device, against the CPU.

Both solve the benchmark episodes that a percentile is ranked among. Those come from the shipped
banks, so no encoder runs.
"""

import time
from collections.abc import Iterator
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from benchmarks.gpu.parts import PartFailedError, Setup
from hardshot_models import Predictor
from hardshot_models.analysis.hardness import reference
from hardshot_models.data.episodes import Shape
from hardshot_models.spec.card import shipped_models

_WAYS = 5
_SHOTS = (1, 5)
_QUERIES = 15
_TINY_MODELS = ("conv4-protonet", "fusion-metaoptnet")
_TINY_EPISODES = 8
_TOLERANCE = 0.01
_LEAST_SHARE = 0.99
"""Rounding may put an episode on the other side of a cascade's threshold."""


def run(setup: Setup) -> Iterator[str]:
    episodes, differing = _TINY_EPISODES if setup.tiny else reference.REFERENCE_EPISODES, []
    for name in _TINY_MODELS if setup.tiny else shipped_models():
        with mock.patch.object(reference, "REFERENCE_EPISODES", episodes):
            (expected, on_cpu), (found, seconds) = (_solve(name, d) for d in ("cpu", setup.device))
        gaps = np.abs(found - expected)
        share = np.mean(gaps <= _TOLERANCE)
        yield (
            f"{name}: {share:.1%} of {len(gaps):,} losses within {_TOLERANCE} of the CPU's, "
            f"at most {gaps.max():.1e} apart; {seconds:.2f} s, against {on_cpu:.2f} s"
        )
        if share < _LEAST_SHARE:
            differing.append(name)
    if differing:
        raise PartFailedError(f"These models differ from the CPU's: {', '.join(differing)}.")


def _solve(name: str, device: str) -> tuple[NDArray[np.float64], float]:
    """The episodes' losses, and the seconds that they took once the model was warm."""
    model = Predictor.load(name, device)

    def losses(ways: int, shots: int) -> list[float]:
        shape = Shape((shots,) * ways, (_QUERIES,) * ways)
        return list(model.reference(shape, model.card.default_benchmark).losses)

    losses(2, 1)
    started = time.perf_counter()
    found = np.concatenate([losses(_WAYS, shots) for shots in _SHOTS])
    return found, time.perf_counter() - started
