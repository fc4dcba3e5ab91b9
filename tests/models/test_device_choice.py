"""Choosing a device and its settings, with what PyTorch says of the hardware mocked."""

import functools
from unittest import mock

import pytest
import torch

from hardshot_models import devices
from hardshot_models.spec.slowdowns import current_slowdown


@pytest.mark.parametrize("available", [True, False])  # With too old a driver, it is only counted.
def test_auto_passes_over_a_card_that_pytorch_cannot_use(monkeypatch, caplog, available):
    ones = torch.ones

    def without_kernels(*size, device):
        if device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution")
        return ones(*size, device=device)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", without_kernels)
    assert devices.choose_device("auto").type == "cpu"
    assert "no kernel image" in caplog.text
    assert "no kernel image" in current_slowdown()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(devices.DeviceError, match=r"cannot run a convolution.*no kernel image"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("MPS backend out of memory"),
    ],
)
def test_a_full_gpu_is_not_taken_for_a_broken_one(error):
    with mock.patch.object(torch, "ones", side_effect=error):
        assert devices.check_device(torch.device("cuda")).type == "cuda"


def test_a_faulty_gpu_is_not_taken_for_a_full_one():
    fault = torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
    with mock.patch.object(torch, "ones", side_effect=fault), pytest.raises(devices.DeviceError):
        devices.check_device(torch.device("cuda"))


def test_auto_uses_apples_gpu_where_it_is_present(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "check_device", lambda device: device)
    assert devices.choose_device("auto").type == "mps"


@pytest.mark.parametrize("native", [True, False])
def test_bfloat16_is_used_only_where_it_is_native(monkeypatch, native):
    monkeypatch.setattr(
        torch.cuda,
        "is_bf16_supported",
        lambda including_emulation=True: native or including_emulation,
    )
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    kinds = ("cuda", "cpu", "mps")
    assert [devices.has_native_bfloat16(torch.device(kind)) for kind in kinds] == [
        native,
        native,
        False,
    ]


@pytest.mark.parametrize(("gigabytes", "images"), [(0, 1), (4, 19), (16, 77), (80, 256)])
def test_a_gpus_batch_is_sized_to_its_free_memory(monkeypatch, gigabytes, images):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gigabytes * 10**9, 0))
    assert devices.images_a_batch(torch.device("cuda"), 224) == images


def test_encoders_keep_their_cores_within_a_block_of_one_thread(monkeypatch):
    threads = [4]
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    monkeypatch.setattr(devices, "cores", functools.cache(devices.cores.__wrapped__))
    with devices.one_thread():
        assert (torch.get_num_threads(), devices.cores()) == (1, 4)
    assert torch.get_num_threads() == 4
