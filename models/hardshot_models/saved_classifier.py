"""A fitted classifier or an inspector as one safetensors file.

It holds the support's embeddings, from which fitting gives the same classifier again. What a head
derives from them is left out, so that a later release may derive it otherwise. An inspector cannot
be fitted without its images, so it adds what it has read in them.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from hardshot_models.devices import choose_device
from hardshot_models.encoders.features import Features, Measurements
from hardshot_models.images import SampleRange
from hardshot_models.model import Model
from hardshot_models.spec.card import open_saved_model
from hardshot_models.spec.catalogue import Effort, Precision, StageName
from hardshot_models.spec.errors import ModelFileError
from hardshot_models.spec.files import write_atomically
from hardshot_models.spec.setup import USUAL_FALSE_ALARMS, Region
from hardshot_models.task import Example, Task, sources_of

FORMAT_VERSION = 1
_LATER: dict[StageName, str] = {"standard": "standard_embeddings", "thorough": "second_embeddings"}
"""Where the features are that a stage after the first needs."""
_LOADERS = {"classifier": "FittedClassifier.load", "inspector": "Inspector.load"}

Kind = Literal["classifier", "inspector"]


class _Header(BaseModel):
    model: str | None
    model_digest: str
    precision: Precision
    files: list[str]
    labels: list[str]
    measurements: list[Measurements | None]
    sample_range: SampleRange | None = None
    effort: Effort = "auto"
    region: Region | None = None
    first_stage: StageName = "standard"
    normal: str | None = None
    false_alarms: float = USUAL_FALSE_ALARMS
    reviewed: list[str] = []
    confirmed: list[str] = []
    copies: dict[str, list[str]] = {}


class Saved(NamedTuple):
    model: Model
    task: Task
    header: _Header
    tensors: dict[str, np.ndarray]


def write_classifier(
    path: Path, model: Model, task: Task, second: Sequence[Features], standard: Task | None
) -> None:
    """`second` has a second encoder's features of the task's support, or nothing. For a task on
    `quick`, `standard` is the same one as the next stage sees it."""
    tensors: dict[str, np.ndarray] = {}
    if second:  # A near copy gets those of the image that stands for it.
        pairs = zip(task.support, second, strict=True)
        vectors = {file: each.vector for image, each in pairs for file in task.copies[image.file]}
        tensors[_LATER["thorough"]] = np.stack([vectors[image.file] for image in task.given])
    if standard:
        tensors[_LATER["standard"]] = np.stack([image.features.vector for image in standard.given])
    write_saved(path, "classifier", model, task, tensors)


def write_saved(
    path: Path,
    kind: Kind,
    model: Model,
    task: Task,
    more: Mapping[str, np.ndarray],
    **about: object,
) -> None:
    """A task, with `more` tensors and with more fields of its header."""
    support = task.given
    encoder = model.stage_of(support[0]).encoder
    header = _Header(
        model=model.source,
        model_digest=model.card.digest,
        precision=cast(Precision, encoder.precision),
        files=[image.file for image in support],
        labels=[str(image.label) for image in support],
        measurements=[image.features.measurements for image in support],
        sample_range=task.sample_range,
        effort=task.effort,
        region=model.encoder.region,
        first_stage=encoder.stage,
    )
    tensors: dict[str, np.ndarray] = {
        "embeddings": np.stack([image.features.vector for image in support]),
        "fingerprints": np.stack(
            [np.frombuffer(image.features.fingerprint, np.uint8) for image in support]
        ),
    }
    metadata = {
        "format_version": str(FORMAT_VERSION),
        kind: json.dumps(header.model_dump() | about),
    }
    try:
        write_atomically(path, safetensors.numpy.save({**more, **tensors}, metadata))
    except OSError as error:
        raise ModelFileError(f"{path} cannot be written ({error.strerror}).") from error


def read_saved(path: Path, kind: Kind, model: str | Path | None, device: str) -> Saved:
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise ModelFileError(f"{path} was saved by a newer Hardshot. Upgrade this one.")
            if other := _LOADERS.keys() & metadata.keys() - {kind}:
                raise ModelFileError(f"{path} is no saved {kind}. Use {_LOADERS[other.pop()]}.")
            header = _Header.model_validate(json.loads(metadata[kind]))
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        vectors, fingerprints = tensors.pop("embeddings"), tensors.pop("fingerprints")
        later = {stage: tensors[key] for stage, key in _LATER.items() if key in tensors}
        rows = zip(vectors, map(bytes, fingerprints), header.measurements, strict=True)
        embedded = [Features(*row) for row in rows]
        known = {
            stage: [replace(each, vector=v) for each, v in zip(embedded, own, strict=True)]
            for stage, own in later.items()
        }
        sources = sources_of(known, len(embedded))
        examples = zip(header.files, embedded, header.labels, sources, strict=True)
        support = [Example(*each) for each in examples]
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise ModelFileError(f"{path} is not a saved {kind} ({error}).") from error
    if (model := model or header.model) is None:
        raise ModelFileError(f"{path} does not say where its model is. Give it as `model`.")
    version = Model(*open_saved_model(model), choose_device(device), precision=header.precision)
    if version.card.digest != header.model_digest:
        raise ModelFileError(
            f"{path} was fitted with another version of the model {model}. Give that version as "
            f"`model`, or fit the {kind} again."
        )
    if header.first_stage == "quick" and version.quick:
        widths = version.quick.encoder.widths
        support = [replace(i, features=replace(i.features, widths=widths)) for i in support]
    task = Task(support, header.sample_range, header.effort)
    return Saved(version.within(header.region), task, header, tensors)
