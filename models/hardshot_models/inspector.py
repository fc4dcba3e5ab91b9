"""A classifier that knows what a good part is like, and flags whatever is unlike one."""

import functools
import hashlib
import itertools
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, cast, overload

import torch
from torch import Tensor

from hardshot_models.calibration.blank import BlankDetector
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.heads.base import State
from hardshot_models.inputs import Input, is_one_image, labelled_queries
from hardshot_models.inspection.figures import result_of
from hardshot_models.inspection.judge import PLAUSIBLE, USUAL_WEIGHTS, Judge, Known, Verdicts
from hardshot_models.inspection.patches import GoodPatches, Readings, fit_and_hold_out
from hardshot_models.inspection.reader import PatchEncoder, Reader, choose_grid
from hardshot_models.inspection.thresholds import MOST_GOOD, strays
from hardshot_models.model import Model
from hardshot_models.saved_classifier import read_saved, write_saved
from hardshot_models.spec.errors import DataError, ModelFileError
from hardshot_models.spec.inspection import ANOMALY
from hardshot_models.spec.results import Prediction, Result
from hardshot_models.spec.setup import USUAL_FALSE_ALARMS
from hardshot_models.task import Example, Source, Task, features_by, fingerprints

_MOST_FITTED = 32
_MOST_REVIEWED_FITTED = 8
_MOST_DEFECTS = 200
_NEAREST = 3
_MAP_DECIMALS = 2
_ROWS_AT_ONCE = 256
_STATE_FORMAT = 1
"""Raise it when a change alters the readings, so that stored ones and states are not used."""


class Inspector:
    """A model that is fitted to good parts, and to any defects that are known. Make one with
    `Predictor.inspect`.

    It never changes, so threads may share it. A query's prediction depends on no other query, and
    on no file's name or order. It learns what good patches are like from up to 32 good images, sets
    its threshold from up to 400, and remembers up to 200 defects.

    Args:
        model: The loaded model.
        task: The labelled images, embedded. Each needs its `source`.
        normal: The class of good parts.
        false_alarms: The share of good parts that may be flagged.
        reviewed: The files that were labelled for being doubtful. They teach it, but they are not
            typical, so they neither set its threshold nor measure it.
        state: What `state` gave for the same model and good images. Any other is ignored.

    Attributes:
        classes: The normal class, the labelled kinds of defect, and `anomaly`.
        encoder: The one that it reads queries with.
        copies: By the file of each distinct labelled image, the files of all that it stands for.
        good: The good images that it uses, in the order of its judge's masks.

    Example:
        >>> from hardshot_models import Predictor
        >>> inspector = Predictor.load("conv4-r2d2").inspect({"cat": ["cat1.jpg", "cat2.jpg"]})
        >>> list(inspector.predict("new.jpg").probabilities)
        ['cat', 'anomaly']
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        normal: str,
        false_alarms: float = USUAL_FALSE_ALARMS,
        reviewed: Collection[str] = (),
        state: State | None = None,
    ) -> None:
        model.check_effort(task.effort)
        if normal not in task.classes or normal == ANOMALY:
            choices = ", ".join(name for name in task.classes if name != ANOMALY) or "none"
            raise DataError(f"'{normal}' cannot be the normal class. Choose from: {choices}.")
        self.model, self.task, self.normal, self.false_alarms = model, task, normal, false_alarms
        self.classes = [normal, *sorted({*task.classes} - {normal, ANOMALY}), ANOMALY]
        self.reviewed = frozenset(reviewed)
        # Grouped by themselves, or labelling a defect would change which of them are near copies.
        good = Task(i for i in task.given if i.label == normal) if len(task.ways) > 1 else task
        self.good, scenes = _good_images(good, self.reviewed)
        defects = _of_each_kind([each for each in task.support if each.label != normal])
        self._defects, defect_scenes = _with_near_copies(task, defects, _MOST_DEFECTS)
        self.copies = {each.file: task.copies[each.file] for each in defects} | good.copies
        is_reviewed = torch.tensor([each.file in self.reviewed for each in self.good])

        fitted, others = self.good[:_MOST_FITTED], self.good[_MOST_FITTED:]
        grid = choose_grid([each.features for each in fitted], task.effort)
        encoder = PatchEncoder(model.encoder, grid)
        self._state = _fit(
            encoder, fitted, scenes[: len(fitted)], is_reviewed[: len(fitted)], state
        )
        patches = GoodPatches(self._state["means"], self._state["whitening"])
        self.encoder = Reader(model.encoder, grid, patches, bytes(self._state["digest"]))

        known = Known(
            good=self.readings(torch.cat([self._state["held_out"], self._read(others)])),
            fitted=len(fitted),
            scenes=torch.tensor(scenes),
            reviewed=is_reviewed,
            defects=self.readings(self._read(self._defects)),
            defect_scenes=torch.tensor(defect_scenes),
            kinds=[self.classes.index(str(each.label)) for each in self._defects],
            classes=len(self.classes),
            grid=grid,
        )
        self.judge = Judge(known, false_alarms)
        self.blank_detector = BlankDetector.of(fingerprints(self.good))

    def state(self) -> State:
        """What fitting has found, as named tensors that safetensors can store."""
        return self._state

    def save(self, path: str | Path) -> None:
        """Write what it has learned to a safetensors file, which has no images.

        Args:
            path: The file to write. One that exists is replaced whole, or not at all.

        Raises:
            ModelsError: The file cannot be written.
        """
        known, rows = self.judge.known, {id(each): n for n, each in enumerate(self.task.given)}
        tensors = self._state | {
            "readings": torch.cat([torch.cat(known.good, 1), torch.cat(known.defects, 1)]).float(),
            "rows": torch.tensor([rows[id(each)] for each in (*self.good, *self._defects)]),
        }
        write_saved(
            Path(path),
            "inspector",
            self.model,
            self.task,
            {name: each.contiguous().numpy() for name, each in tensors.items()},
            normal=self.normal,
            false_alarms=self.false_alarms,
            reviewed=sorted(self.reviewed),
        )

    @classmethod
    def load(cls, path: str | Path, model: str | Path | None = None, device: str = "auto") -> Self:
        """Read an inspector that `save` wrote. It reads images in the precision that it learned in.

        Args:
            path: The file.
            model: Where its model is now, if that is a folder that has moved.
            device: `auto`, `cpu`, `cuda` or `mps`.

        Raises:
            ModelsError: The file is damaged or of another release, or the model is another one.
        """
        version, task, header, tensors = read_saved(Path(path), "inspector", model, device)

        def read(encoder: Encoder, keys: Sequence[str]) -> dict[str, Features]:
            return {key: Features(readings[key]) for key in keys if isinstance(encoder, Reader)}

        given = [replace(each, source=Source(str(n), read)) for n, each in enumerate(task.given)]
        try:
            readings = dict(
                zip(map(str, tensors.pop("rows")), tensors.pop("readings"), strict=True)
            )
            state = {name: torch.from_numpy(each) for name, each in tensors.items()}
            task, normal = Task(given, task.sample_range, task.effort), str(header.normal)
            return cls(version, task, normal, header.false_alarms, header.reviewed, state)
        except (KeyError, DataError) as error:
            raise ModelFileError(
                f"{path} does not hold what this release reads in images. Fit the inspector again."
            ) from error

    @overload
    def predict(self, images: Input) -> Prediction: ...  # type: ignore[overload-overlap]

    @overload
    def predict(self, images: Sequence[Input]) -> list[Prediction]: ...

    def predict(self, images: Input | Sequence[Input]) -> Prediction | list[Prediction]:
        """Inspect one image, or each of a list.

        Args:
            images: As for `FittedClassifier.predict`.

        Returns:
            A prediction for one image, and a list of them for a list. Each has an `anomaly_score`,
            and if it is flagged an `anomaly_map`. Its `nearest_support` are good images.

        Raises:
            ModelsError: An image cannot be read.
        """
        one = is_one_image(images)
        predictions = self._predict(cast(Sequence[Input], [images] if one else images), None)
        return predictions[0] if one else predictions

    def assess(
        self, query: Sequence[Input] = (), true_labels: Sequence[str | None] | None = None
    ) -> Result:
        """Inspect queries, and say how many defects it misses and how many good parts it rejects.

        Args:
            query: The images to inspect.
            true_labels: Each query's class, or None. Any but the normal class is a defect, even
                one that it has never seen.

        Returns:
            A result with `inspection`, `findings` and `predictions`.

        Raises:
            ModelsError: An image cannot be read.
        """
        predictions = self._predict(query, true_labels)
        return result_of(self, predictions).model_copy(update={"predictions": predictions})

    @functools.cached_property
    def held_out(self) -> list[Prediction]:
        """What it would say of each distinct image that it has learned, had it not. A lone good
        image cannot be held out."""
        known = self.judge.known
        readings = Readings(*map(torch.cat, zip(known.good, known.defects, strict=True)))
        found = self._predictions([*self.good, *self._defects], readings, self.judge.held_out())
        distinct = [each for each in found if each.file in self.copies]
        return distinct if known.scenes.any() else distinct[1:]

    def readings(self, vectors: Tensor) -> Readings:
        """From its reader's features, as (images, values)."""
        return Readings.of(vectors, self.encoder.grid[0] * self.encoder.grid[1])

    def _predict(
        self, images: Sequence[Input], true_labels: Sequence[str | None] | None
    ) -> list[Prediction]:
        named = labelled_queries(images, true_labels)
        queries, found = self.model.examples(named, self.task.sample_range, self.encoder), []
        vectors = self._read(queries)
        for start in range(0, len(queries), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            readings = self.readings(vectors[part])
            verdicts = self.judge(readings, self.blank_detector(fingerprints(queries[part])))
            found += self._predictions(queries[part], readings, verdicts)
        return found

    def _read(self, images: Sequence[Example]) -> Tensor:
        """(images, values). An example may hold its reading already, or else needs its source."""
        is_read = [each.features.widths == self.encoder.widths for each in images]
        unread = [each for each, done in zip(images, is_read, strict=True) if not done]
        read = iter(_features(self.encoder, unread))
        vectors = torch.empty(len(images), self.encoder.dimension)
        for row, image in enumerate(images):
            vectors[row] = torch.tensor((image.features if is_read[row] else next(read)).vector)
        return vectors

    def _predictions(
        self, images: Sequence[Example], readings: Readings, verdicts: Verdicts
    ) -> list[Prediction]:
        distances = torch.cdist(readings.whole, self.judge.known.good.whole)
        distances[:, self.judge.suspect] = torch.inf
        rows = zip(
            images,
            verdicts.logits.argsort(descending=True, stable=True).tolist(),
            verdicts.logits.softmax(dim=1).tolist(),
            verdicts.novelty.tolist(),
            verdicts.margins.exp().tolist(),
            distances.topk(min(_NEAREST, len(self.good)), largest=False).indices.tolist(),
            self.judge.maps(readings).round(decimals=_MAP_DECIMALS).unflatten(1, self.encoder.grid),
            strict=True,
        )
        return [
            Prediction(
                file=image.file,
                true_label=image.label,
                label=self.classes[first],
                probabilities=dict(zip(self.classes, chances, strict=True)),
                label_set=[self.classes[first]]
                + [self.classes[n] for n in rest if chances[n] >= PLAUSIBLE],
                unknown=self.classes[first] == ANOMALY,
                novelty=novelty,
                nearest_support=[self.good[row].file for row in nearest],
                stage="standard" if self.task.effort == "auto" else self.task.effort,
                anomaly_score=score,
                anomaly_map=None if self.classes[first] == self.normal else cells.tolist(),
            )
            for image, (first, *rest), chances, novelty, score, nearest, cells in rows
        ]


def _fit(
    encoder: PatchEncoder,
    good: Sequence[Example],
    scenes: Sequence[int],
    reviewed: Tensor,
    stored: State | None,
) -> State:
    """The Gaussians of these images' patches, and each image's reading by those of the others."""
    about = json.dumps([_STATE_FORMAT, encoder.digest, scenes, reviewed.tolist()]).encode()
    hashed = hashlib.sha256(b"".join([about, *(b"".join(each.content) for each in good)]))
    digest = torch.tensor(list(hashed.digest()), dtype=torch.uint8)
    if stored and "whitening" in stored and stored["digest"].equal(digest):
        return stored
    images = [encoder.patches(each) for each in _features(encoder, good)]
    patches, held_out = fit_and_hold_out(images, scenes)
    evidence = Readings.of(held_out, patches.means.shape[1]).evidence(USUAL_WEIGHTS.whole)
    # Defective parts among the good ones would teach it that their defects are usual.
    if (aside := strays(evidence, reviewed)[1]).any():
        rows = (~aside).nonzero().flatten().tolist()
        patches, held_out[rows] = fit_and_hold_out(
            [images[n] for n in rows], [scenes[n] for n in rows]
        )
        held_out[aside] = torch.stack([*map(patches.read, itertools.compress(images, aside))])
    return vars(patches) | {"held_out": held_out, "digest": digest}


def _good_images(task: Task, reviewed: Collection[str]) -> tuple[list[Example], list[int]]:
    """Those that it has room for, each with the number of its scene. Reviewed ones are of use only
    if they are fitted to, so some of them come first."""
    typical = [each for each in task.support if each.file not in reviewed]
    room = max(_MOST_REVIEWED_FITTED, _MOST_FITTED - len(typical))
    chosen = [each for each in task.support if each.file in reviewed][:room] + typical[:MOST_GOOD]
    return _with_near_copies(task, chosen, _MOST_FITTED)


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
