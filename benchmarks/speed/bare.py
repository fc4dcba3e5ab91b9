"""The peer of most timings: transformers' float32 DINOv2-small, in batches of ten."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers

from benchmarks.timing import seconds
from hardshot_models.encoders.backbones.pretrained import DEFAULT_SOURCE

BATCH = 10


@functools.cache
def _encoder() -> Any:
    encoder = transformers.AutoModel.from_pretrained(DEFAULT_SOURCE)
    with torch.inference_mode():
        encoder(torch.randn(BATCH, 3, 224, 224))
    return encoder


@torch.inference_mode()
def bare_seconds() -> float:
    """Of the forward pass alone, for one image of a batch."""
    return seconds(_encoder(), torch.randn(BATCH, 3, 224, 224)) / BATCH


def beside_bare(work: Callable[[], float]) -> tuple[float, float]:
    """What `work` returns, and the quicker of the peer's times just before and after it."""
    before, result = bare_seconds(), work()
    return result, min(before, bare_seconds())
