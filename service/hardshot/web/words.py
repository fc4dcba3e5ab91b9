"""Numbers and terms in plain words, for someone who has never heard of few-shot learning."""

import itertools
import re
from collections.abc import Callable, Collection
from datetime import datetime

from hardshot.db.tables import now
from hardshot.errors import counted
from hardshot.schemas import Episode, episode_title
from hardshot.schemas.admin import SourceEpisode
from hardshot_models.spec.percentages import percent, points, rank, span

_LEAST_OF_A_UNIT = 1.5
_JUST_NOW_SECONDS = 90
HARD = 70
"""The percentile from which an episode counts as hard."""
_LEVELS = ((90, "Very hard"), (HARD, "Hard"), (30, "Typical"), (0, "Easy"))
_FINDINGS = {
    "mislabelled_support": "An example may be mislabelled",
    "duplicate": "The same image appears twice",
    "near_copies": "Many examples are near copies",
    "support_query_mismatch": "The examples are unlike the queries",
    "long_frames": "Long images are squeezed",
    "shortcut": "The model may be taking a shortcut",
    "rarely_predicted": "A class is hardly ever predicted",
    "confusable_classes": "Two classes look alike",
    "better_model": "Another model should do better",  # In results of release 0.2.
    "earlier_labels": "Your earlier labels would help",
    "label_conflicts": "The same image has two labels",
    "descriptive_names": "Descriptive class names could help",
    "more_shots": "More examples would help",
    "unlike_benchmark": "These images are new to the model",
    "too_few_good": "More good images are needed",
    "missed_defects": "Many defects are missed",
    "small_subject": "The subject may be a speck in a large photo",
    "many_flagged": "Many parts are being flagged",
    "accuracy_falling": "Answers are less sure",
    "unfamiliar": "Many images are unfamiliar",
    "darker": "The images are darker",
    "blurrier": "The images are blurrier",
    "new_class": "Something new has appeared",
}
REMEDIES = {
    "earlier_labels": "Use the earlier labels",
    "classifier": "Make a classifier",
    "mend_labels": "Mend the labels",
    "merge_classes": "Merge two classes",
    "retrain": "Retrain",
}
STRATEGIES = {
    "act": "ACT: easy, then hard (advised)",
    "baseline": "Baseline: any episodes (quick)",
    "at": "AT: the hardest of 5 episodes",
    "resplit": "Resplit: the hardest of 32 splits",
    "uniform": "Uniform: all difficulties alike",
    "hard": "Hard: weigh the harder half",
    "easy": "Easy: weigh the easier half",
    "curriculum": "Curriculum: from easy to hard",
}

PAGE_WORDS = (
    (" with skip_unreadable", ""),
    (r"(one|it) as file_column", "it under “Read it another way”, as the column of file names"),
    (r"(one|it) as label_column", "it under “Read it another way”, as the column of classes"),
    (r"(one|it) as role_column", "it under “Read it another way”, as the column of roles"),
    ("ask for effort=standard", "choose the effort “Standard”"),
    ("one as encoding", "one under “Read it another way”"),
    ("`depth`", "“Depth”"),
    ("of depth=", "of depth "),
    (r", or with \?allow_training=true", ""),
    (r", or (with|use) `hardshot [^`]*`( on the service's machine)?", ""),
    (r"service to start `hardshot worker [^`]*`", "service to start one"),
    (r"needs Hardshot's '\w+' extra: run `[^`]*` in its checkout, or", "this service cannot read:"),
    (r": run `pip install [^`]*`", " from this service"),
    ("GET /v1/models lists", "The page “Models” lists"),
    (r"to run `hardshot check`", "to check its files"),
    (r"Run `hardshot admin jobs compare [^`]*`", "Compare them on the page of its training job"),
    (r" `hardshot admin users list` lists them\.", ""),
    (r" To restore a model that no longer comes with Hardshot, .*", ""),
)
"""Patterns for the API's parameters and the commands in a message, and what a page says instead.
The scripts use them too, so they must mean the same in JavaScript."""


def plainly(message: str) -> str:
    for pattern, instead in PAGE_WORDS:
        message = re.sub(pattern, instead, message)
    return message


def level(percentile: float) -> str:
    return next(name for least, name in _LEVELS if percentile >= least)


def title(episode: Episode | SourceEpisode) -> str:
    return episode_title(episode.name, episode.id)


def finding_title(kind: str) -> str:
    return _FINDINGS.get(kind, kind.replace("_", " ").capitalize())


def unused_class(classes: Collection[str]) -> str:
    names = (f"new class {number}".removesuffix(" 1") for number in itertools.count(1))
    return next(name for name in names if name not in classes)


def duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= _LEAST_OF_A_UNIT * length:
            return counted(round(seconds / length), unit)
    return counted(round(seconds), "second")


def ago(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    return "just now" if seconds < _JUST_NOW_SECONDS else f"{duration(seconds)} ago"


def within(moment: datetime) -> str:
    seconds = (moment - now()).total_seconds()
    return "soon" if seconds < _JUST_NOW_SECONDS else f"in about {duration(seconds)}"


def signed(share: float) -> str:
    """A difference in percentage points."""
    return f"{round(100 * share, 1) + 0:+.1f}".replace("-", "−")


FILTERS: dict[str, Callable[..., str]] = {
    each.__name__: each
    for each in (
        level,
        rank,
        counted,
        duration,
        ago,
        within,
        percent,
        signed,
        span,
        plainly,
        points,
    )
}
