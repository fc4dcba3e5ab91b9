"""What a folder's name may mean, other than a class."""

import functools
import re

from hardshot_models.spec.card import Part

QUERY_FOLDERS = frozenset({"query", "queries", "test", "testing"})
"""These hold queries wherever they stand."""
_TO_CLASSIFY = ("query", "queries", "inference", "pred", "predict", "prediction", "predictions")
_PARTS: dict[str, Part] = {
    **dict.fromkeys(("support", "train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
    **dict.fromkeys(_TO_CLASSIFY, "test"),
}
_CONTAINERS = "images image imgs img jpegimages photos pictures pics data dataset files all"
_FILLERS = frozenset(f"{_CONTAINERS} set split folder dir samples classes labels to for v".split())
_GOOD = {"good", "ok", "okay", "normal", "nominal", "pass", "passed", "golden", "healthy", "free"}
_DEFECTS = "defect defects defective flaw flaws fault faults anomaly anomalies reject rejects scrap"
_BAD = frozenset(f"{_DEFECTS} bad ng nok fail failed faulty broken damaged abnormal".split())
_NEGATIONS = frozenset({"no", "non", "not", "without"})
_UNLABELLED = "nolabel nolabels unlabelled unlabeled unannotated unclassified unsorted tolabel"
_ANNOTATIONS = "labels label annotations annotation meta metadata"
_MASKS = "mask masks gt groundtruth groundtruths segmentation segmentations trimaps"
_VOC_MASKS = ("segmentationclass", "segmentationobject")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_JOINED = re.compile(rf"({'|'.join(_PARTS)})({'|'.join(_FILLERS)})")


def words(name: str) -> list[str]:
    """Split a name into lower-case words, as in `seg_train`, `SegTrain` and `trainset`."""
    found = list[str]()
    for word in map(str.lower, _WORD.findall(name)):
        found += joined.groups() if (joined := _JOINED.fullmatch(word)) else [word]
    return found


@functools.lru_cache(maxsize=1024)
def part_in(name: str) -> Part | None:
    """The split that any of its words names, as in `seg_train`, but also in `train_station`."""
    parts = {_PARTS[word] for word in words(name) if word in _PARTS}
    return "train" if parts == {"train", "val"} else parts.pop() if len(parts) == 1 else None


def asks_to_classify(name: str) -> bool:
    """Whether it names queries, as `query` and `predict` do, as opposed to a test set."""
    return any(word in _TO_CLASSIFY for word in words(name))


def is_test_set(name: str) -> bool:
    return plain_part(name) == "test" and not asks_to_classify(name)


def in_test_folder(file: str, label: str) -> bool:
    """Whether the split nearest to a query's class folder is a test set, such as `seg_test`."""
    folders = file.split("/")[:-1]
    at = folders.index(label) if label in folders else len(folders)
    splits = filter(part_in, (*reversed(folders[:at]), *folders[at + 1 :]))
    return part_in(split := next(splits, "")) == "test" and not asks_to_classify(split)


def affix(name: str) -> list[str]:
    """The words of a name that are not a split's name, a filler or a number."""
    return [w for w in words(name) if w not in _PARTS and w not in _FILLERS and not w.isdigit()]


@functools.lru_cache(maxsize=1024)
def plain_part(name: str) -> Part | None:
    """The split of a name that says nothing else, such as `Training Data` or `val2017`."""
    return None if affix(name) else part_in(name)


def is_good(name: str) -> bool:
    """Whether it names good parts, as `OK` and `defect_free` do, and `not_ok` does not."""
    if _BAD & (found := set(words(name))):
        return bool(found & {*_NEGATIONS, "free"})
    return bool(found & _GOOD) and not found & _NEGATIONS


def is_defective(name: str) -> bool:
    return bool((_GOOD | _BAD).intersection(words(name))) and not is_good(name)


def is_container(name: str) -> bool:
    found = words(name)
    return any(word in _CONTAINERS.split() for word in found) and _FILLERS.issuperset(found)


@functools.lru_cache(maxsize=1024)
def is_unlabelled(name: str) -> bool:
    said = "".join(word for word in words(name) if word not in _CONTAINERS.split())
    return said in (*_UNLABELLED.split(), "toclassify", "topredict")


def is_annotations(name: str) -> bool:
    return name.lower() in _ANNOTATIONS.split()


def is_masks(name: str) -> bool:
    return "".join(affix(name)) in (*_MASKS.split(), *_VOC_MASKS)
