"""Runtimes: what runs an encoder, in which precision, on this machine's hardware."""

import functools
import logging
import platform
import typing
from dataclasses import dataclass, field

import torch

from hardshot_models.devices import is_out_of_memory
from hardshot_models.encoders.backbones.base import Backbone
from hardshot_models.encoders.backbones.pretrained import PretrainedBackbone
from hardshot_models.encoders.runtimes.base import Runtime
from hardshot_models.encoders.runtimes.compiled import CompiledRuntime
from hardshot_models.encoders.runtimes.eager import EagerRuntime
from hardshot_models.spec.catalogue import RuntimeChoice
from hardshot_models.spec.errors import EncoderUnavailableError, ModelsError
from hardshot_models.spec.slowdowns import clear_slowdown, note_slowdown

log = logging.getLogger(__name__)

REFERENCE = "torch-float32"
_PLAINEST = {"float32": REFERENCE, "float16": "torch-float16", "int8": "openvino-int8"}
_SHARED_RUNTIMES = 6
_REASON_CHARACTERS = 300


def check_runtime(choice: str) -> None:
    if choice not in (choices := typing.get_args(RuntimeChoice)):
        raise ModelsError(f"There is no runtime '{choice}'. Choose from: {', '.join(choices)}.")


def candidates(encoder: Backbone, device: torch.device, choice: str) -> list[str]:
    """The runtimes to try, fastest first. Only pretrained encoders are compiled."""
    if choice != "auto" and (encoder.frozen or choice.startswith("torch")):
        return [choice]
    if device.type != "cpu":
        return ["torch-float16", REFERENCE]
    if not encoder.frozen:
        return [REFERENCE]
    # OpenVINO's int8 products need AVX2 on x86. On Arm it would only imitate them.
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    integers = x86 and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    int8 = ["openvino-int8"] if integers and encoder.precision == "int8" else []
    return [*int8, "openvino-float32", REFERENCE]


def open_runtime(
    encoder: Backbone, device: torch.device, choice: str = "auto", precision: str | None = None
) -> Runtime:
    """The first candidate that starts and passes its check. Models share a pretrained encoder's."""
    names = tuple(candidates(encoder, device, choice))
    if precision:
        names = _in_precision(names, precision, device)
    if isinstance(encoder, PretrainedBackbone):
        key = (encoder.pretrained, encoder.image_size, encoder.shape, encoder.outputs)
        return _shared(_Shared(key, encoder), device, names)
    return _first_that_works(encoder, device, names)


def _in_precision(names: tuple[str, ...], precision: str, device: torch.device) -> tuple[str, ...]:
    """Those that give embeddings of this precision. On a CPU, float32 stands in for float16: the
    two differ only by rounding, and a CPU imitates float16 many times more slowly."""
    if matching := tuple(name for name in names if name.endswith(precision)):
        return matching
    if precision == "float16" and device.type == "cpu":
        return _in_precision(names, "float32", device)
    return (_PLAINEST[precision],)


@dataclass(frozen=True)
class _Shared:
    """A pretrained encoder, which can use the runtime of any other with its key."""

    key: object
    encoder: Backbone = field(compare=False)


@functools.lru_cache(maxsize=_SHARED_RUNTIMES)
def _shared(shared: _Shared, device: torch.device, names: tuple[str, ...]) -> Runtime:
    return _first_that_works(shared.encoder, device, names)


def _first_that_works(encoder: Backbone, device: torch.device, names: tuple[str, ...]) -> Runtime:
    subject, failures = (encoder.digest(), names), []
    for name in names:
        try:
            runtime = _start(encoder, device, name)
            break
        except UnfitRuntimeError as error:
            if name == names[-1]:
                raise
            log.warning("%s", error)
            failures.append(error)
    if failures:
        note_slowdown(subject, f"An encoder runs on {runtime.name}. {failures[0]}")
    else:
        clear_slowdown(subject)
    return runtime


def _start(encoder: Backbone, device: torch.device, name: str) -> Runtime:
    library, precision = name.split("-")
    try:
        if library == "torch":
            runtime: Runtime = EagerRuntime(encoder, device, precision)
        else:
            assert isinstance(encoder, PretrainedBackbone)
            runtime = CompiledRuntime(encoder, precision)
    except Exception as error:  # A converter has errors of its own for what it does not support.
        if isinstance(error, EncoderUnavailableError) or is_out_of_memory(error):
            raise  # No other runtime would do better.
        reason = " ".join(str(error).split())[:_REASON_CHARACTERS].rstrip(".")
        raise UnfitRuntimeError(f"The runtime {name} cannot be used here: {reason}.") from error
    log.info("The encoder runs on %s", name)
    return runtime


class UnfitRuntimeError(EncoderUnavailableError):
    """One runtime cannot run an encoder on this machine, though another may."""
