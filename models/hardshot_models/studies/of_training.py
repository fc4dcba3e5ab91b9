"""The study of training: strategies side by side, from the same starts and on the same episodes."""

import itertools
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from hardshot_models.card import find_model, read_card
from hardshot_models.data.episodes import Pool
from hardshot_models.data.folders import Dataset
from hardshot_models.errors import TrainingError
from hardshot_models.files import write_atomically
from hardshot_models.progress import Progress, silent
from hardshot_models.recipe import Recipe, get_recipe
from hardshot_models.studies import dynamics, gains
from hardshot_models.studies.gains import Finished
from hardshot_models.studies.report import Row, Section, write_report
from hardshot_models.studies.solved import Solved
from hardshot_models.studies.trial import Domain, Trial
from hardshot_models.studies.workbook import Workbook
from hardshot_models.training import run

_STRATEGY = re.compile(r"(?P<name>\w+)(\+(?P<option>pooled|offline))?(@(?P<steps>\d+(\.\d+)?))?")


@dataclass(frozen=True)
class Contestant:
    """A model to train, under each strategy."""

    name: str
    start: run.Start
    recipe: Recipe


def study_training(
    contestants: Sequence[Contestant],
    strategies: Sequence[str],
    datasets: Sequence[Dataset],
    out: Path,
    trial: Trial,
    *,
    seeds: int,
    against: str = "baseline",
    further: Sequence[Dataset] = (),
    progress: Progress = silent,
    on_run: Callable[[str], None] = lambda description: None,
) -> list[Section]:
    """One run for each contestant, number of shots, seed and strategy, `against` included. Each is
    tested on the test classes of `datasets` and of the `further` ones."""
    entries = itertools.product(contestants, trial.shots, [against, *strategies])
    plans = {
        (each.name, shots, strategy): (each.start, _recipe(each, shots, strategy))
        for each, shots, strategy in entries
    }
    tested = [each for each in datasets if each.split.part("test")] + list(further)
    runner = _Runner(Workbook(out), datasets, trial.images_per_class, progress)
    runs = {key: list[Finished]() for key in plans}
    for seed in range(seeds):
        domains = [Domain.drawn(each, trial, seed) for each in tested]
        for key, (start, recipe) in plans.items():
            on_run("{}, {}-shot, {}, seed {}".format(*key, seed))
            runs[key].append(runner.finished(replace(start, seed=seed), recipe, domains))

    references = {
        f"{name}, {shots}-shot": [each.history.epochs for each in by_seed]
        for (name, shots, strategy), by_seed in runs.items()
        if strategy == against
    }
    sections = [
        gains.on_test_classes(runs, against),
        gains.on_validation_classes(runs, against),
        dynamics.forgetting_events(references),
        dynamics.transfer_between_epochs(references),
    ]
    settings = {
        "models": {
            each.name: {"start": _identity(each.start), "recipe": each.recipe.model_dump()}
            for each in contestants
        },
        "data": [each.name for each in datasets],
        "against": against,
        "seeds": seeds,
        "trial": asdict(trial),
    }
    write_report(out, "Training strategies", settings, sections)
    return sections


def _recipe(contestant: Contestant, shots: int, strategy: str) -> Recipe:
    """With the papers' episodes: one number of shots, and one split into support and queries."""
    if not (parts := _STRATEGY.fullmatch(strategy)):
        raise TrainingError(
            f"'{strategy}' is no strategy. Give a name, then if you like +pooled or +offline, "
            "and then a factor on the steps such as @2.5."
        )
    start, recipe, option = contestant.start, contestant.recipe, parts["option"]
    if option == "offline" and not (start.scorer or start.base):
        raise TrainingError(f"'{strategy}' needs a base or a scorer to rate the episodes.")
    changes = {
        "strategy": parts["name"],
        "shots": [shots],
        "views": 1,
        "steps_per_epoch": round(recipe.steps_per_epoch * float(parts["steps"] or 1)),
        **({option: True} if option else {}),
    }
    return get_recipe(recipe.name, **recipe.model_dump(exclude={"name"}) | changes)


def _identity(start: run.Start) -> Row:
    """The start, with each model by its weights and not by where it lies."""
    models = {"base": start.base, "scorer": start.scorer}
    weights = {key: m and read_card(find_model(m)).weights.sha256 for key, m in models.items()}
    return asdict(start) | weights | {"device": None}


@dataclass(frozen=True)
class _Runner:
    """Trains and tests, unless the workbook has that run already."""

    book: Workbook
    datasets: Sequence[Dataset]
    test_images: int
    progress: Progress
    memory: dict[Hashable, Pool] = field(default_factory=dict)

    def finished(self, start: run.Start, recipe: Recipe, domains: Sequence[Domain]) -> Finished:
        (shots,), data = recipe.shots, run.fingerprint(self.datasets, start.images_per_class)
        folder = self.book.folder(_identity(start), recipe.model_dump(), data)
        tests = [(each.name, each.images.digest, each.by_shots[shots].digest) for each in domains]
        path = self.book.folder(folder.name, tests).with_suffix(".json")
        if not path.exists():
            prepared = run.prepare(self.datasets, start, self.progress)
            loader = replace(prepared.loader, memory=self.memory)
            history = run.fit(replace(prepared, loader=loader), folder, recipe).history
            finished = Finished(history=history, by_domain={})
            for domain in domains:
                images = replace(loader, datasets=[domain.dataset])
                features = loader.model.adapt(images.embeddings("test", self.test_images).items)
                solved = Solved.of(loader.model.head, features, domain.by_shots[shots])
                finished.by_domain[domain.name] = solved.summary()
            write_atomically(path, finished.model_dump_json().encode())
        return Finished.model_validate_json(path.read_bytes())
