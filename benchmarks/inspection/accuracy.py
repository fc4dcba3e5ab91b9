"""How well the library inspects. Each product is judged with the weights that suit the others."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from benchmarks.inspection.products import GOOD, Product, auroc, row
from hardshot_models import Inspector, Predictor
from hardshot_models.encoders.encoder import Encoder
from hardshot_models.encoders.features import Features
from hardshot_models.inspection.judge import PLAUSIBLE, USUAL_WEIGHTS, Judge, Weights
from hardshot_models.inspection.reader import PatchEncoder, Reader
from hardshot_models.spec.catalogue import Effort
from hardshot_models.spec.inspection import ANOMALY
from hardshot_models.task import Source, Task, features_by

OF_THE_EVIDENCE = {"edge": (0.4, 0.6, 0.8, 1), "whole": (0, 0.1, 0.2, 0.3, 0.4)}
OF_THE_DEFECTS = {"likeness": (0.5, 1, 1.5, 2), "margin": (0, 0.3, 0.6)}
AS_GOOD = 0.005
PAIRS_OF_DEFECTS = 3
DEFECTS_A_KIND = 3
AUROC = "AUROC from 10 good images"
BALANCED = "Balanced accuracy from 10 good and 2 defective"


class Line:
    """A product's images. Each is embedded once, however many inspectors read it."""

    def __init__(self, predictor: Predictor, product: Product, effort: Effort) -> None:
        self._predictor, self._effort = predictor, effort
        named = ((file, "", file.parent.name) for file in product.good + product.defects)
        self._examples = {Path(each.file): each for each in predictor.examples(named)}
        self._known = defaultdict[str, dict[str, Features]](dict)
        self._encoder: PatchEncoder | None = None
        self._state: dict[str, torch.Tensor] | None = None

    def inspector(self, good: Sequence[Path], defects: Sequence[Path] = ()) -> Inspector:
        labels = dict.fromkeys(good, GOOD) | {file: file.parent.name for file in defects}
        support = (
            replace(self._examples[file], label=label, source=Source(str(file), self._embed))
            for file, label in labels.items()
        )
        task = Task(support, effort=self._effort)
        inspector = Inspector(self._predictor, task, GOOD, state=self._state)
        self._state = inspector.state()
        return inspector

    def vectors(self, inspector: Inspector, files: Sequence[Path]) -> list[NDArray[np.float32]]:
        found = self._embed(inspector.encoder, list(map(str, files)))
        return [found[str(file)].vector for file in files]

    def _embed(self, encoder: Encoder, keys: Sequence[str]) -> dict[str, Features]:
        known = self._known[encoder.digest]
        missing = [key for key in keys if key not in known]
        if isinstance(encoder, Reader):
            assert self._encoder
            for key, each in self._embed(self._encoder, missing).items():
                vector = encoder.good.read(encoder.patches(each)).numpy()
                known[key] = replace(each, vector=vector)
        else:
            assert isinstance(encoder, PatchEncoder)
            self._encoder = encoder
            found = features_by(encoder, [self._examples[Path(key)] for key in missing])
            known |= zip(missing, filter(None, found), strict=True)
        return {key: known[key] for key in keys}


@dataclass(frozen=True)
class Trial:
    """An inspector and its readings of other images, which any weights can judge."""

    product: Product
    inspector: Inspector
    files: Sequence[Path]
    vectors: Sequence[NDArray[np.float32]]
    titles: Mapping[str, str]
    """Of the figures to keep, by their names in `figures`."""

    def figures(self, weights: Weights) -> dict[str, list[float]]:
        """By title, the values that are to be averaged."""
        inspector, files = self.inspector, self.files
        judge = Judge(inspector.judge.known, inspector.false_alarms, weights)
        readings = inspector.readings(torch.from_numpy(np.stack(self.vectors)))
        verdicts = judge(readings, torch.zeros(len(files), dtype=torch.bool))
        margins, chances = verdicts.margins.numpy(), verdicts.logits.softmax(dim=1).numpy()
        flagged, labels = margins > 0, np.take(inspector.classes, chances.argmax(axis=1))
        kinds = np.array([file.parent.name for file in files])
        is_good, is_unseen = kinds == GOOD, ~np.isin(kinds, inspector.task.classes)
        caught = flagged & ~is_good
        is_named, is_sure = caught & (labels != ANOMALY), (chances >= PLAUSIBLE).sum(axis=1) == 1
        strays = [
            Path(i.file).parent.name for i in itertools.compress(inspector.good, judge.suspect)
        ]
        values = {
            "auroc": [auroc(margins, files)],
            "rejected": flagged[is_good].tolist(),
            "caught": flagged[~is_good].tolist(),
            "balanced": [(1 - flagged[is_good].mean() + flagged[~is_good].mean()) / 2],
            "unseen": flagged[is_unseen].tolist(),
            "kind": (labels == kinds)[caught & ~is_unseen].tolist(),
            "anomaly": (labels == ANOMALY)[flagged & is_unseen].tolist(),
            "right": (labels == kinds)[is_named].tolist(),
            "confidence": chances.max(axis=1)[is_named].tolist(),
            "misnamed": (is_named & is_sure & (labels != kinds))[caught].tolist(),
            "wrongly": [strays.count(GOOD) / 20],
            "named": [(len(strays) - strays.count(GOOD)) / 2],
        }
        if "located" in self.titles:
            peaks = zip(files, judge.maps(readings).argmax(dim=1).tolist(), strict=True)
            values["located"] = [
                _is_hit(mask, peak, inspector.encoder.grid)
                for file, peak in itertools.compress(peaks, caught)
                if (mask := self.product.mask(file))
            ]
        return {title: values[name] for name, title in self.titles.items()}


def measure(
    predictor: Predictor, products: Sequence[Product], draws: int, effort: Effort
) -> Iterator[str]:
    trials = [list(_trials(Line(predictor, each, effort), each, draws)) for each in products]
    everyone = range(len(products))

    @functools.cache
    def mean(product: int, title: str, weights: Weights) -> float:
        found = (t.figures(weights)[title] for t in trials[product] if title in t.titles.values())
        return float(np.mean(list(itertools.chain(*found)) or np.nan))

    def suiting(some: Sequence[int]) -> Weights:
        """The best candidate is mostly luck, so this is the middle of those that are as good."""
        weights = USUAL_WEIGHTS
        for title, choices in ((AUROC, OF_THE_EVIDENCE), (BALANCED, OF_THE_DEFECTS)):
            values = np.array(list(itertools.product(*choices.values())))
            tried = (
                weights._replace(**dict(zip(choices, v, strict=True))) for v in values.tolist()
            )
            scores = np.array([np.mean([mean(at, title, w) for at in some]) for w in tried])
            middle = values[scores >= scores.max() - AS_GOOD].mean(axis=0).round(1).tolist()
            weights = weights._replace(**dict(zip(choices, middle, strict=True)))
        return weights

    chosen = [suiting([at for at in everyone if at != own] or everyone) for own in everyone]
    for title in dict.fromkeys(title for trial in trials[0] for title in trial.titles.values()):
        yield row(title, [mean(at, title, chosen[at]) for at in everyone])
    for title in (AUROC, BALANCED):
        shipped = [mean(at, title, USUAL_WEIGHTS) for at in everyone]
        yield row(f"{title}, with the shipped weights", shipped)
    for product, weights in zip(products, chosen, strict=True):
        yield f"The weights that suit all but {product.name}: {weights}"
    yield f"The weights that suit all products: {suiting(everyone)}"


def _trials(line: Line, product: Product, draws: int) -> Iterator[Trial]:
    def trial(inspector: Inspector, files: Sequence[Path], titles: Mapping[str, str]) -> Trial:
        return Trial(product, inspector, files, line.vectors(inspector, files), titles)

    for seed in range(draws):
        good, rest = product.draw(seed, 10)
        titles = {"auroc": AUROC, "balanced": "Balanced accuracy from 10 good"}
        yield trial(
            line.inspector(good), rest, titles | {"rejected": "Good parts flagged, from 10 good"}
        )
        for pair in range(PAIRS_OF_DEFECTS):
            defects = product.some_defects((seed, pair), 2)
            titles = {"balanced": BALANCED, "rejected": "Good parts flagged, from 10 and 2"}
            yield trial(
                line.inspector(good, defects), [f for f in rest if f not in defects], titles
            )
        good, rest = product.draw(seed, 20)
        titles = {
            "rejected": "Good parts flagged, from 20 good",
            "caught": "Defects flagged, from 20 good",
            "located": "Their hottest point is within a patch of the defect",
            "wrongly": "Those good images that are named as perhaps defective",
        }
        yield trial(line.inspector(good), rest, titles)
        for defects in product.all_kinds_but_one(seed, DEFECTS_A_KIND):
            titles = {
                "kind": f"Flagged defects of a kind with {DEFECTS_A_KIND} labels that get its name",
                "anomaly": "Flagged defects of the one kind without labels that are anomalies",
                "right": "The names that it gives there that are right",
                "confidence": "Their mean probability",
                "misnamed": "Flagged defects whose label set holds only a wrong kind",
            }
            yield trial(
                line.inspector(good, defects), [f for f in rest if f not in defects], titles
            )
        defects = product.some_defects((seed, 0), 2)
        rest = [file for file in rest if file not in defects]
        titles = {
            "rejected": "Good parts flagged, from 20 and 2",
            "caught": "Defects flagged, from 20 and 2",
            "unseen": "The same, of kinds that were not labelled",
        }
        yield trial(line.inspector(good, defects), rest, titles)
        titles = {"caught": "Defects flagged, with 2 among the 20 good", "named": "Those 2 named"}
        yield trial(line.inspector(good + defects), rest, titles)


def _is_hit(mask: Path, patch: int, grid: tuple[int, int]) -> bool:
    """Whether the defect's outline comes within a patch's side of this patch's centre."""
    with Image.open(mask) as image:
        is_defect = np.array(image.convert("L")) > 127
    places = np.argwhere(is_defect) / is_defect.shape * grid
    return bool((np.linalg.norm(places - np.add(divmod(patch, grid[1]), 0.5), axis=1) <= 1).any())
