"""What the service's tests change in Hardshot, alike in their own process and in those they start.

Python runs a module of this name as it starts, if its folder is on PYTHONPATH.
"""

import gc
import os
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path

SLOW_MOTION_VARIABLE = "SLOW_MOTION_FILE"
REFERENCE_EPISODES = 200
_PAUSE_SECONDS = 0.25


def _pausing(attempt):
    """While the slow-motion file exists, a job pauses at each image and each training step."""

    class Attempt(attempt):
        def stop_if_asked(self):
            if Path(os.environ[SLOW_MOTION_VARIABLE]).exists():
                time.sleep(_PAUSE_SECONDS)
            super().stop_if_asked()

    return Attempt


def no_fsync(_):
    """No test cuts the power, and syncing each image takes a tenth of the time."""


def _without_syncing(make_engine):
    """SQLite syncs each commit by itself, which takes a hundred times as long as the commit."""

    def make_unsynced_engine(*arguments):
        from sqlalchemy import event  # noqa: PLC0415 - most processes do not load it

        engine = make_engine(*arguments)
        event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = OFF"))
        return engine

    return make_unsynced_engine


def _with_short_validation(recipes):
    return {
        name: recipe.model_copy(update={"validation_episodes": 50})
        for name, recipe in recipes.items()
    }


# By module and name, a function from the real value to the one that tests use.
_AFTER_TRAINING = {
    "hardshot_models.evaluation.comparison": {"EPISODES": lambda _: 200},
    "hardshot_models.training.packaging": {"EPISODES": lambda _: 100},
    "hardshot_models.calibration.network": {
        "_LEAST_STEPS": lambda _: 5,
        "_ROWS_A_FURTHER_STEP": lambda _: 1000,
        "_TUNING_STEPS": lambda _: 10,
    },
}
# Tests share users and class names, so their results would depend on the tests before them. Those
# of tasks ask for a diagnosis, and turn earlier labels on.
_APART = {
    "hardshot.jobs.tasks": {"QUIET_SECONDS": lambda _: 10**6},
    "hardshot_worker.tasks.diagnosis.earlier": {"_MOST_READ": lambda _: 0},
}
SHORTCUTS = (
    _AFTER_TRAINING
    | _APART
    | {
        "hardshot.db.database": {"_sqlite": _without_syncing},
        "hardshot_models.analysis.hardness.reference": {
            "REFERENCE_EPISODES": lambda _: REFERENCE_EPISODES
        },
        "hardshot_models.analysis.hardness.sharing": {"_PAIRED_EPISODES": lambda _: 30},
        "hardshot_models.training.trainer": {"_TUNING_EPISODES": lambda _: 20},
        "hardshot_models.spec.recipe": {"RECIPES": _with_short_validation},
        "hardshot_worker.runtime.runner": {"Attempt": _pausing},
    }
)

# A release's answers are compared under its own budgets. 0.1 and 0.2 had no offsets for unequal
# shots, so theirs are compared without.
RELEASE_VARIABLE = "AS_RELEASE"
_NO_OFFSETS = {
    "hardshot_models.heads.balance": {"size_offsets": lambda real: lambda *given: 0 * real(*given)}
}


def _changes():
    if not (release := os.environ.get(RELEASE_VARIABLE)):
        return SHORTCUTS
    return _AFTER_TRAINING | _APART | (_NO_OFFSETS if release in ("0.1.0", "0.2.0") else {})


class _OnImport:
    """Changes each module once it is imported, since a worker must not load torch any earlier."""

    @staticmethod
    def find_spec(module_name, path, target=None):
        if module_name not in (changes := _changes()):
            return None
        spec = PathFinder.find_spec(module_name, path)
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            for name, change in changes[module_name].items():
                setattr(module, name, change(getattr(module, name)))

        spec.loader.exec_module = execute_and_change
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _OnImport)
    os.fsync = no_fsync
    gc.set_threshold(100_000)  # Collecting takes a fifth of the time of importing torch.
