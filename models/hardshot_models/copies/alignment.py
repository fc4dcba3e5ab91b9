"""Laying one image of a pair over the other, to see how much they still differ.

A difference is one less a correlation, but that between two nearly flat fingerprints is small.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import map_coordinates

from hardshot_models.copies.neighbours import Rows, squared_lengths, standardised
from hardshot_models.copies.signature import Floats
from hardshot_models.copies.speckle import frequencies

NOISE = 4.0
"""Of a fingerprint's grey levels, as a variance."""
MARGIN = 2
"""The cells at each edge of a fingerprint that a crop may take, or a rotation may fill."""

_ANGLES = 48
"""In a half turn, after which a speckle repeats."""
_RADII = 21
_ZOOM_STEP = 1.07
_ZOOMS = np.arange(-3, 4)
_STEPS_A_CELL = 2
_TINY = 1e-6


def orientations(grids: Floats) -> Floats:
    """(8, images, cells): every mirror and quarter turn of grids (images, side, side)."""
    turned = [np.rot90(each, n, axes=(1, 2)) for each in (grids, grids.mT) for n in range(4)]
    return np.reshape(turned, (len(turned), len(grids), -1))


class InPlace(NamedTuple):
    """How pairs compare in their best orientation."""

    difference: Floats
    spot: Floats
    """The difference of the cell that differs most, in standard deviations."""
    is_turned: NDArray[np.bool_]


def compare_in_place(greys: Floats) -> InPlace:
    """For pairs of grey fingerprints (pairs, 2, side, side)."""
    first, second = greys[:, 0], greys[:, 1]
    one = standardised(first.reshape(len(first), -1), NOISE)
    others = orientations(standardised(second.reshape(one.shape), NOISE).reshape(second.shape))
    best = np.vecdot(one, others).argmax(axis=0)
    residuals = one - others[best, np.arange(len(one))]
    spots = np.abs(residuals).max(axis=1) * first.shape[1]
    return InPlace(squared_lengths(residuals) / np.float32(2), spots, best > 0)


class Poses(NamedTuple):
    """What takes the second image of each pair to the first, but for a shift and a half turn."""

    is_mirrored: NDArray[np.bool_]
    turn: Rows
    zoom: Rows
    """Both in steps."""


def compare_speckles(speckles: Floats, pairs: Rows) -> tuple[Floats, Poses]:
    """For these pairs of rows (pairs, 2), the difference in the best pose, and that pose.

    Over angle and log frequency, a rotation or a zoom only shifts a speckle, so that one cross-
    correlation tries them all (the Fourier-Mellin method)."""
    rows, places = np.unique(pairs, return_inverse=True)
    radii, resampling = _polar_grid()
    polar = (speckles[rows] @ resampling).reshape(len(rows), _RADII, _ANGLES)
    polar -= polar.mean(axis=2, keepdims=True)
    polar *= radii[:, None]  # The outer rings stand for more frequencies.
    polar /= np.sqrt(squared_lengths(polar).sum(axis=1) + _TINY)[:, None, None]

    padded = _RADII + _ZOOMS[-1]
    first, second = fft.rfft2(polar, (padded, _ANGLES))[places.reshape(pairs.shape).T]
    plain_and_mirrored = np.stack([second.conj(), second[:, -np.arange(padded)]], axis=1)
    by_zoom = fft.ifft(first[:, None] * plain_and_mirrored, axis=2, overwrite_x=True)[:, :, _ZOOMS]
    table = fft.irfft(by_zoom, _ANGLES)
    flat = table.reshape(len(pairs), -1)
    mirrors, zooms, turns = np.unravel_index(flat.argmax(axis=1), table.shape[1:])
    return 1 - flat.max(axis=1), Poses(mirrors > 0, turns, _ZOOMS[zooms])


@functools.cache
def _polar_grid() -> tuple[Floats, Floats]:
    """Its radii, and the bilinear weights (frequencies, radii × angles) that resample to it."""
    cycles = frequencies()
    radii = cycles.max() * _ZOOM_STEP ** np.arange(1 - _RADII, 1)
    angles = np.pi * np.arange(_ANGLES) / _ANGLES
    points = np.stack([np.outer(radii, of(angles)).ravel() for of in (np.sin, np.cos)], axis=1)
    sides = [(1 - np.abs(points - half[:, None])).clip(0).prod(-1) for half in (cycles, -cycles)]
    return radii.astype(np.float32), np.sum(sides, axis=0, dtype=np.float32)


def compare_in_pose(greys: Floats, poses: Poses) -> tuple[Floats, NDArray[np.bool_]]:
    """For pairs of grey fingerprints: the difference of their middles at the best shift, and
    whether that took more than a mirror or a quarter turn."""
    first, second = greys[:, 0], greys[:, 1]
    count, side = first.shape[:2]
    posed = _posed(second, poses)
    span = _STEPS_A_CELL * (side - 2 * MARGIN - 1) + 1
    both = np.stack([posed, posed[:, ::-1, ::-1]], axis=1)
    shifted = sliding_window_view(both, (span, span), (2, 3))[..., ::_STEPS_A_CELL, ::_STEPS_A_CELL]
    middle = standardised(first[:, MARGIN:-MARGIN, MARGIN:-MARGIN].reshape(count, 1, -1), NOISE)
    others = standardised(shifted.reshape(count, -1, middle.shape[-1]), NOISE)
    table = squared_lengths(others - middle) / 2
    shifts = shifted.shape[2] ** 2
    is_shifted = table.argmin(axis=1) % shifts != shifts // 2
    return table.min(axis=1), is_shifted | (poses.zoom != 0) | (2 * poses.turn % _ANGLES != 0)


def _posed(grids: Floats, poses: Poses) -> Floats:
    """Resampled in these poses, with more steps than cells."""
    centre = (grids.shape[1] - 1) / 2
    steps = np.linspace(-centre, centre, _STEPS_A_CELL * (grids.shape[1] - 1) + 1)
    factors = _ZOOM_STEP**poses.zoom * np.exp(-1j * np.pi * poses.turn / _ANGLES)
    points = factors[:, None, None] * (steps + 1j * steps[:, None])
    down = points.imag * np.where(poses.is_mirrored, -1, 1)[:, None, None]
    images = np.broadcast_to(np.arange(len(grids))[:, None, None], points.shape)
    places = [images, centre + down, centre + points.real]
    return np.asarray(map_coordinates(grids, places, order=1, mode="nearest"))
