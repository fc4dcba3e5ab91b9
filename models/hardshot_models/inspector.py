"""A classifier that knows what a good part is like, and flags whatever is unlike one."""

import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self, cast, overload

import torch
from torch import Tensor

from hardshot_models.calibration.blank import BlankDetector
from hardshot_models.heads.base import State
from hardshot_models.inputs import Input, is_one_image, labelled_queries
from hardshot_models.inspection.figures import result_of
from hardshot_models.inspection.judge import PLAUSIBLE, Judge, Known, Verdicts
from hardshot_models.inspection.learning import Learned, among, learn, read
from hardshot_models.inspection.patches import Readings
from hardshot_models.inspection.reader import stage_of
from hardshot_models.model import Model
from hardshot_models.saved_classifier import read_saved, write_saved
from hardshot_models.spec.errors import DataError, ModelFileError
from hardshot_models.spec.inspection import ANOMALY
from hardshot_models.spec.results import Prediction, Result
from hardshot_models.spec.setup import USUAL_FALSE_ALARMS
from hardshot_models.task import Example, Task, fingerprints

_NEAREST = 3
_MAP_DECIMALS = 2
_ROWS_AT_ONCE = 256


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
        confirmed: The files of the normal class that are good parts, however odd they look.

    Attributes:
        classes: The normal class, the labelled kinds of defect, and `anomaly`.
        encoder: The one that it reads queries with.
        stage: How many patches it looks at, which is the same for every image.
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
        confirmed: Collection[str] = (),
    ) -> None:
        model.check_effort(task.effort)
        if normal not in task.classes or normal == ANOMALY:
            choices = ", ".join(name for name in task.classes if name != ANOMALY) or "none"
            raise DataError(f"'{normal}' cannot be the normal class. Choose from: {choices}.")
        learned = learn(model.encoder, task, normal, reviewed, confirmed, state)
        self._assemble(model, task, normal, false_alarms, reviewed, confirmed, learned)

    def _assemble(
        self,
        model: Model,
        task: Task,
        normal: str,
        false_alarms: float,
        reviewed: Collection[str],
        confirmed: Collection[str],
        learned: Learned,
    ) -> None:
        self.model, self.task, self.normal, self.false_alarms = model, task, normal, false_alarms
        self.classes = [normal, *sorted({*task.classes} - {normal, ANOMALY}), ANOMALY]
        self.reviewed, self.confirmed = frozenset(reviewed), frozenset(confirmed)
        self._learned = learned
        self.encoder, self.good, self.copies = learned.reader, learned.good, learned.copies
        self.stage = stage_of(self.encoder.grid)
        good, defects = slice(len(self.good)), slice(len(self.good), None)
        known = Known(
            good=self.readings(learned.readings[good]),
            fitted=len(learned.state["held_out"]),
            scenes=learned.scenes[good],
            reviewed=torch.tensor([each.file in self.reviewed for each in self.good]),
            checked=among(self.good, task, self.reviewed | self.confirmed),
            defects=self.readings(learned.readings[defects]),
            defect_scenes=learned.scenes[defects],
            kinds=[self.classes.index(str(each.label)) for each in learned.defects],
            classes=len(self.classes),
            grid=self.encoder.grid,
        )
        self.judge = Judge(known, false_alarms)
        self.blank_detector = BlankDetector.of(fingerprints(self.good))

    def confirm(self, files: Collection[str]) -> Self:
        """Another inspector, which knows that these are good parts. They count in full towards its
        threshold, and no finding doubts them.

        Args:
            files: Images of the normal class, as the finding `mislabelled_support` names them.

        Raises:
            ModelsError: A file is no image of the normal class, or this inspector was loaded from a
                file, and so lacks the images to learn from.
        """
        good = {each.file for each in self.task.given if each.label == self.normal}
        given = {files} if isinstance(files, str) else {*files}
        if others := sorted(given - good):
            raise DataError(f"These are not images of '{self.normal}': {', '.join(others)}.")
        return type(self)(
            self.model,
            self.task,
            self.normal,
            self.false_alarms,
            self.reviewed,
            self.state(),
            confirmed=self.confirmed | given,
        )

    def state(self) -> State:
        """What fitting has found, as named tensors that safetensors can store."""
        return self._learned.state

    def save(self, path: str | Path) -> None:
        """Write what it has learned to a safetensors file, which has no images. Later releases
        read it too, and derive its threshold from it by their own rule.

        Args:
            path: The file to write. One that exists is replaced whole, or not at all.

        Raises:
            ModelsError: The file cannot be written.
        """
        tensors = self._learned.tensors(self.task)
        write_saved(
            Path(path),
            "inspector",
            self.model,
            self.task,
            {name: each.contiguous().numpy() for name, each in tensors.items()},
            precision=self.encoder.precision,  # Its runtime may have fallen back by itself.
            normal=self.normal,
            false_alarms=self.false_alarms,
            reviewed=sorted(self.reviewed),
            confirmed=sorted(self.confirmed),
            copies=self.copies,
        )

    @classmethod
    def load(cls, path: str | Path, model: str | Path | None = None, device: str = "auto") -> Self:
        """Read an inspector that `save` wrote. It reads images in the precision that it learned in.

        Args:
            path: The file.
            model: Where its model is now, if that is a folder that has moved.
            device: `auto`, `cpu`, `cuda` or `mps`.

        Raises:
            ModelsError: The file is damaged or of a newer release, or the model is another one.
        """
        version, task, header, tensors = read_saved(Path(path), "inspector", model, device)
        normal, inspector = str(header.normal), cls.__new__(cls)
        try:
            stored = {name: torch.from_numpy(each) for name, each in tensors.items()}
            learned = Learned.restore(version.encoder, task, stored, header.copies)
            inspector._assemble(
                version,
                task,
                normal,
                header.false_alarms,
                header.reviewed,
                header.confirmed,
                learned,
            )
        except (KeyError, IndexError, ValueError) as error:
            raise ModelFileError(f"{path} is not a saved inspector ({error}).") from error
        return inspector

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
        part cannot be held out."""
        known = self.judge.known
        readings = Readings(*map(torch.cat, zip(known.good, known.defects, strict=True)))
        images = self.good + self._learned.defects
        found = self._predictions(images, readings, self.judge.held_out())
        distinct = [each for each in found if each.file in self.copies]
        return [each for each in distinct if known.scenes.any() or each.true_label != self.normal]

    def readings(self, vectors: Tensor) -> Readings:
        """From its reader's features, as (images, values)."""
        return Readings.of(vectors, self.encoder.grid[0] * self.encoder.grid[1])

    def _predict(
        self, images: Sequence[Input], true_labels: Sequence[str | None] | None
    ) -> list[Prediction]:
        named = labelled_queries(images, true_labels)
        queries, found = self.model.examples(named, self.task.sample_range, self.encoder), []
        vectors = read(self.encoder, queries)
        for start in range(0, len(queries), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            readings = self.readings(vectors[part])
            verdicts = self.judge(readings, self.blank_detector(fingerprints(queries[part])))
            found += self._predictions(queries[part], readings, verdicts)
        return found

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
                stage=self.stage,
                anomaly_score=score,
                anomaly_map=None if self.classes[first] == self.normal else cells.tolist(),
            )
            for image, (first, *rest), chances, novelty, score, nearest, cells in rows
        ]
