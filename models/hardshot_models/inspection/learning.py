"""Learning from labelled images: which of them an inspector uses, and what it reads in them."""

import hashlib
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from hardshot_models.copies.signature import speckles_of
from hardshot_models.encoders.backbones.patches import Grid
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.heads.base import State
from hardshot_models.inspection.judge import evidence
from hardshot_models.inspection.patches import Gaussians, GoodPatches, Readings, fit_and_hold_out
from hardshot_models.inspection.reader import PatchEncoder, Reader, choose_grid
from hardshot_models.inspection.thresholds import MOST_GOOD, strays
from hardshot_models.spec.errors import DataError
from hardshot_models.task import Example, Task, features_by

_MOST_FITTED = 32
_MOST_REVIEWED_FITTED = 8
_MOST_DEFECTS = 200
_LEAST_CORRELATION_OF_STILLS = 0.98
_STATE_FORMAT = 4
"""Raise it when a change alters what fitting gives, so that the service fits again. A saved
inspector is never fitted again, and does not depend on it."""


@dataclass(frozen=True)
class Learned:
    """All that takes the images themselves. An inspector derives the rest from this."""

    reader: Reader
    state: State
    """The tensors of its reader, and the readings of the images that those were fitted to."""
    good: list[Example]
    defects: list[Example]
    scenes: Tensor
    """For the good images and then the defects: a number that near copies among either share."""
    readings: Tensor
    """In the same order."""
    copies: dict[str, list[str]]
    """By the file of each distinct image, the files of all that it stands for."""

    def tensors(self, task: Task) -> dict[str, Tensor]:
        """For a saved inspector. Every later release must be able to `restore` these."""
        rows = {id(each): row for row, each in enumerate(task.given)}
        return self.state | {
            "grid": torch.tensor(self.reader.grid),
            "good": torch.tensor([rows[id(each)] for each in self.good]),
            "defects": torch.tensor([rows[id(each)] for each in self.defects], dtype=torch.long),
            "scenes": self.scenes,
            "readings": self.readings,
        }

    @classmethod
    def restore(
        cls, base: Encoder, task: Task, tensors: Mapping[str, Tensor], copies: dict[str, list[str]]
    ) -> Self:
        """Nothing is chosen again, so it does not matter how this release would choose."""
        state = dict(tensors)
        rows, columns = state.pop("grid").tolist()
        good, defects = ([task.given[row] for row in state.pop(x)] for x in ("good", "defects"))
        scenes, readings = state.pop("scenes"), state.pop("readings")
        reader = _reader(base, (rows, columns), state)
        return cls(reader, state, good, defects, scenes, readings, copies)


def learn(
    base: Encoder,
    task: Task,
    normal: str,
    reviewed: Collection[str],
    confirmed: Collection[str],
    stored: State | None,
) -> Learned:
    """The arguments are those of `Inspector`."""
    # Grouped by themselves, or labelling a defect would change which of them are near copies.
    alone = Task(i for i in task.given if i.label == normal) if len(task.ways) > 1 else task
    good, scenes = _good_images(alone, reviewed)
    distinct = _of_each_kind([each for each in task.support if each.label != normal])
    defects, defect_scenes = _with_near_copies(task, distinct, _MOST_DEFECTS)
    copies = {each.file: task.copies[each.file] for each in distinct} | alone.copies

    fitted, others = good[:_MOST_FITTED], good[_MOST_FITTED:]
    grid = choose_grid([each.features for each in fitted], task.effort)
    is_reviewed = torch.tensor([each.file in reviewed for each in fitted])
    is_checked = among(fitted, task, {*reviewed, *confirmed})
    encoder = PatchEncoder(base, grid)
    state = _fit(encoder, fitted, scenes[: len(fitted)], is_reviewed, is_checked, stored)
    reader = _reader(base, grid, state)
    readings = torch.cat([state["held_out"], read(reader, others + defects)])
    numbers = torch.tensor(scenes + defect_scenes)
    return Learned(reader, state, good, defects, numbers, readings, copies)


def among(images: Sequence[Example], task: Task, files: Collection[str]) -> Tensor:
    """A mask of the images that are one of these files of the task, or an exact copy of one."""
    contents = {(each.content, each.label) for each in task.given if each.file in files}
    return torch.tensor([(each.content, each.label) in contents for each in images])


def read(reader: Reader, images: Sequence[Example]) -> Tensor:
    """(images, values). An example may hold its reading already, or else needs its source."""
    is_read = [each.features.widths == reader.widths for each in images]
    unread = [each for each, done in zip(images, is_read, strict=True) if not done]
    found = iter(_features(reader, unread))
    vectors = torch.empty(len(images), reader.dimension)
    for row, image in enumerate(images):
        vectors[row] = torch.tensor((image.features if is_read[row] else next(found)).vector)
    return vectors


def _reader(base: Encoder, grid: Grid, state: State) -> Reader:
    good = GoodPatches(Gaussians(state["means"], state["whitening"]), state["unusual"].float())
    return Reader(base, grid, good, bytes(state["digest"]))


def _fit(
    encoder: PatchEncoder,
    good: Sequence[Example],
    scenes: Sequence[int],
    reviewed: Tensor,
    checked: Tensor,
    stored: State | None,
) -> State:
    """What these images' patches are like, and each image's reading by the others. The masks are
    those of `Known`."""
    masks = [reviewed.tolist(), checked.tolist()]
    about = json.dumps([_STATE_FORMAT, encoder.digest, scenes, masks]).encode()
    hashed = hashlib.sha256(b"".join([about, *(b"".join(each.content) for each in good)]))
    digest = torch.tensor(list(hashed.digest()), dtype=torch.uint8)
    if stored and "whitening" in stored and stored["digest"].equal(digest):
        return stored
    images = [encoder.patches(each) for each in _features(encoder, good)]
    patches, held_out = fit_and_hold_out(images, scenes)
    found = evidence(Readings.of(held_out, images[0].shape[1]), encoder.grid)
    # Defective parts among the good ones would teach it that their defects are usual.
    if (aside := strays(found, reviewed, checked, len(set(scenes)))).any():
        rows = (~aside).nonzero().flatten().tolist()
        patches, held_out[rows] = fit_and_hold_out(
            [images[n] for n in rows], [scenes[n] for n in rows]
        )
        held_out[aside] = torch.stack([*map(patches.read, itertools.compress(images, aside))])
    unusual = patches.unusual.half()
    return vars(patches.gaussians) | {"unusual": unusual, "held_out": held_out, "digest": digest}


def _good_images(task: Task, reviewed: Collection[str]) -> tuple[list[Example], list[int]]:
    """Those that it has room for, each with the number of its scene. Reviewed ones are of use only
    if they are fitted to, so some of them come first."""
    typical = [each for each in task.support if each.file not in reviewed]
    room = max(_MOST_REVIEWED_FITTED, _MOST_FITTED - len(typical))
    chosen = [each for each in task.support if each.file in reviewed][:room] + typical[:MOST_GOOD]
    images, scenes = _with_near_copies(task, chosen, _MOST_FITTED)
    return images, _with_stills_joined(images, scenes)


def _with_stills_joined(images: Sequence[Example], scenes: list[int]) -> list[int]:
    """Frames of one part at rest differ only by noise. Where most images are such frames, the test
    of near copies has nothing to compare them with, and takes them for different parts."""
    if (speckles := speckles_of([each.features.signature for each in images])) is None:
        return scenes
    is_still = torch.corrcoef(torch.from_numpy(speckles)) >= _LEAST_CORRELATION_OF_STILLS
    is_linked = is_still.numpy() | np.equal.outer(scenes, scenes)
    return list(connected_components(is_linked, directed=False)[1].tolist())


def _with_near_copies(
    task: Task, distinct: list[Example], most: int
) -> tuple[list[Example], list[int]]:
    """These images and then their near copies, up to `most` in all, each with the number of its
    scene. A small defect may be all that tells an image from the rest of its scene."""
    scenes = {
        (file, first.label): number
        for number, first in enumerate(distinct)
        for file in task.copies[first.file]
    }
    copies = {each.content: each for each in task.given if (each.file, each.label) in scenes}
    others = sorted(copies.keys() - {each.content for each in distinct})
    images = distinct + [copies[key] for key in others[: max(0, most - len(distinct))]]
    return images, [scenes[each.file, each.label] for each in images]


def _of_each_kind(defects: Sequence[Example]) -> list[Example]:
    """As many as it remembers, with the kinds taking turns."""
    kinds = [list(each) for _, each in itertools.groupby(defects, key=lambda image: image.label)]
    turns = itertools.chain.from_iterable(itertools.zip_longest(*kinds))
    return list(filter(None, turns))[:_MOST_DEFECTS]


def _features(encoder: Encoder, images: Sequence[Example]) -> list[Features]:
    found = features_by(encoder, images)
    if gone := [image.file for image, each in zip(images, found, strict=True) if not each]:
        raise DataError(f"Inspection needs the image itself of {gone[0]}, not its embedding.")
    return list(filter(None, found))
