"""A pretend GPU, so that the library's GPU paths run on any machine.

It computes on the CPU, and refuses what CUDA refuses: tensors from two devices in one operation,
a CPU generator, and `.numpy()`. It says nothing of bfloat16, TF32 or memory.

A backend cannot be unregistered. It becomes `torch.accelerator` for the whole process, and the
autograd engine counts devices only once. So the device lives in a process of its own.
"""

import contextlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from hardshot_models.devices import choose_device

PRETEND = "pretend"

aten = torch.ops.aten
_COPIES = (aten.copy_, aten._to_copy)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


@contextlib.contextmanager
def pretend_process():
    """Gives `run(function, *arguments)`, which calls the function where the device exists."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=_register) as process:
        yield lambda function, *arguments: process.submit(_call, function, *arguments).result()


class PretendTensor(torch.Tensor):
    """Says that it is on the pretend device, and keeps its values in a CPU tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            on_cpu.shape,
            strides=on_cpu.stride(),
            storage_offset=on_cpu.storage_offset(),
            dtype=on_cpu.dtype,
            device=torch.device(PRETEND, 0),
        )
        tensor.on_cpu = on_cpu
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    def __repr__(self):
        return f"PretendTensor({self.on_cpu})"

    def tolist(self):
        return self.on_cpu.tolist()

    def numpy(self, *, force=False):
        if force:
            return self.on_cpu.numpy(force=True)
        raise TypeError(f"Cannot convert a {PRETEND} tensor to numpy. Use Tensor.cpu() first.")


class _PretendMode(TorchDispatchMode):
    """Also sees the operations that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if not types and "device" not in (kwargs or {}):
            return operation(*args, **kwargs or {})
        return _dispatch(operation, args, kwargs or {})


def _dispatch(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_device = any(isinstance(tensor, PretendTensor) for tensor in tensors)
    target = kwargs.get("device")
    ends_on_device = reads_device if target is None else target.type == PRETEND
    if not (reads_device or ends_on_device):
        return operation(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} was given a CPU generator for the {PRETEND} device.")
    if reads_device and _mixes_devices(operation, args, tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device in {operation}.")

    inner_args, inner_kwargs = tree_map_only(PretendTensor, lambda t: t.on_cpu, (args, kwargs))
    if target is not None:
        inner_kwargs["device"] = torch.device("cpu")
    result = operation(*inner_args, **inner_kwargs)
    if operation.overloadpacket is aten.copy_:
        return args[0]
    if not ends_on_device:
        return result
    result = tree_map_only(torch.Tensor, PretendTensor, result)
    if operation._schema.is_mutable or operation.is_view:
        return return_and_correct_aliasing(operation, args, kwargs, result)
    return result


def _mixes_devices(operation, args, tensors):
    """As on CUDA, a CPU tensor may be copied, be an index, or be a scalar that is only read."""
    if operation.overloadpacket in _COPIES:
        return False
    indexing = operation.overloadpacket in _INDEXING
    if (indexing or operation._schema.is_mutable) and type(args[0]) is torch.Tensor:
        return True
    if indexing:
        tensors = args[2:3]  # The values to put, if there are any.
    return any(not isinstance(tensor, PretendTensor) and tensor.ndim for tensor in tensors)


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


def _register():
    backend_registration._setup_privateuseone_for_python_backend(PRETEND, _Backend())
    # Or `torch.tensor(..., device=...)` would move its result where no mode can see it.
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.set_num_threads(1)


def _call(function, *arguments):
    for name, module in list(sys.modules.items()):
        if name.startswith("hardshot") and vars(module).get("choose_device") is choose_device:
            module.choose_device = _choose_pretend_too
    with _PretendMode():
        return function(*arguments)


def _choose_pretend_too(wanted="auto"):
    return torch.device(PRETEND, 0) if wanted == PRETEND else choose_device(wanted)
