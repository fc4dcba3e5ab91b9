"""An image's speckle: the fine pattern in the magnitude of its Fourier transform.

A shift changes only the phase, and exposure only the scale, so the frames of one scene share their
speckle. The smooth part of the spectrum, which all images of one material share, is divided out.
What is left is as particular to a piece of leather as to a landscape.
"""

import base64
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SIDE = 64
_CYCLES = (2, 14)
"""The band, in cycles across the frame. Above it, a slight zoom or turn changes the pattern."""
_SMOOTHING = 2.0
"""In cycles."""
_FLAT = 1e-3
_STEPS = 100
"""Of a stored byte, for each unit."""


def speckle(grey: NDArray[np.float32], cycles: tuple[int, int]) -> NDArray[np.float32]:
    """(…, frequencies), for square images (…, side, side). A flat image has zeros."""
    window, radius, blur, band = _filters(grey.shape[-1], cycles)
    level = (grey * window).sum(axis=(-2, -1), keepdims=True) / window.sum()
    # Photos' amplitudes fall with frequency, and the root keeps a few peaks from deciding.
    spectrum = np.sqrt(np.abs(np.fft.fft2((grey - level) * window)) * radius + _FLAT)
    pattern = spectrum / (blur @ spectrum @ blur.T) - 1
    return np.asarray(pattern[..., band], np.float32)


@functools.cache
def _filters(side: int, cycles: tuple[int, int]) -> tuple[NDArray[Any], ...]:
    """Each (side, side): the Hann window, every frequency's size, a Gaussian blur along one axis of
    the spectrum, and the mask of the band."""
    across = np.fft.fftfreq(side, 1 / side)
    down = across[:, None]
    radius = np.hypot(down, across)
    blur = np.exp(-np.square((down - across) / _SMOOTHING) / 2)
    one_half = (down > 0) | ((down == 0) & (across > 0))  # The other is its mirror image.
    band = one_half & (radius >= cycles[0]) & (radius <= cycles[1])
    return np.outer(*[np.hanning(side)] * 2), radius, blur / blur.sum(axis=1, keepdims=True), band


def frequencies() -> NDArray[np.float64]:
    """(frequencies, 2): the cycles down and across of each value of a stored speckle."""
    return np.asarray(np.fft.fftfreq(_SIDE, 1 / _SIDE)[np.argwhere(_filters(_SIDE, _CYCLES)[-1])])


def encoded_speckle(pixels: NDArray[np.uint8]) -> str:
    """A frame's speckle as it is stored: a signed byte for each frequency, in Base64."""
    grey = Image.fromarray(pixels).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    steps = (_STEPS * speckle(np.asarray(grey, np.float32), _CYCLES)).round()
    signed = steps.clip(max=np.iinfo(np.int8).max).astype(np.int8)
    return base64.b64encode(signed.tobytes()).decode()


def decoded_speckle(text: str) -> NDArray[np.float32]:
    return np.asarray(np.frombuffer(base64.b64decode(text), np.int8) / _STEPS, np.float32)
