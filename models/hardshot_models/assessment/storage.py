"""An assessor as one safetensors file, in which each value is named by its path of fields."""

import dataclasses
import typing
from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from hardshot_models.assessment.assessor import Assessor
from hardshot_models.model import serialise


def write_assessor(assessor: Assessor) -> bytes:
    return serialise(dict(_flatten(assessor, "assessor")))


def read_assessor(content: bytes) -> Assessor:
    assessor: Assessor = _rebuild(Assessor, "assessor", safetensors.torch.load(content))
    return assessor


def _flatten(value: Any, path: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, list):  # Names, as ASCII.
        yield path, torch.tensor(list(" ".join(value).encode()), dtype=torch.uint8)
    elif value is not None:
        for field in dataclasses.fields(value):
            yield from _flatten(getattr(value, field.name), f"{path}.{field.name}")


def _rebuild(kind: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    if path in tensors:
        return tensors[path] if kind is Tensor else bytes(tensors[path].tolist()).decode().split()
    if not any(name.startswith(f"{path}.") for name in tensors):
        return None
    record, *_ = typing.get_args(kind) or [kind]  # Of `Record | None`, the record.
    fields = typing.get_type_hints(record).items()
    return record(**{name: _rebuild(each, f"{path}.{name}", tensors) for name, each in fields})
