"""A test double for a CUDA device. Its tensors are computed on the CPU, and fail where CUDA's would."""

import contextlib

import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("cuda", 0)
_UNCHECKED = {"copy_", "_parse_to", "_has_compatible_shallow_copy_type", "__set__", "backward", "size", "dim"}
_REJECTS_CPU_SCALARS = {"stack", "cat", "_fused_adam_"}
_RANDOM = {"rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "uniform"}


def is_on_device(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_second_device")


def _mark(result):
    for tensor in _list_tensors([result]):
        tensor.untyped_storage().is_on_second_device = True
    return result


def _list_tensors(values):
    tensors = []
    for value in values:
        if isinstance(value, list | tuple):
            tensors += _list_tensors(value)
        elif type(value) in (Tensor, nn.Parameter):
            tensors.append(value)
    return tensors


class _SecondDeviceMode(TorchFunctionMode):
    """Marks the storage of each tensor that CUDA would hold, and draws its random numbers from `generator`."""

    def __init__(self, generator):
        super().__init__()
        self.generator = generator

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if name in _UNCHECKED:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._get_attribute(function, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._move_tensor(name, *args, **kwargs)
        if kwargs.get("device") is not None:
            is_cuda = torch.device(kwargs["device"]).type == "cuda"
            result = self._call(function, args, kwargs | {"device": "cpu"}, is_cuda)
            result = result.clone() if name == "as_tensor" else result
            return _mark(result) if is_cuda else result
        tensors = _list_tensors([*args, *kwargs.values()])
        cpu_tensors = [tensor for tensor in tensors if not is_on_device(tensor)]
        if len(cpu_tensors) == len(tensors):
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if cpu_tensors and not self._accepts_cpu_tensors(name, args, cpu_tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
        return _mark(self._call(function, args, kwargs, is_cuda=True))

    def _accepts_cpu_tensors(self, name, args, cpu_tensors):
        if name in ("__getitem__", "__setitem__"):  # indices may be on the CPU, and so may a value for a slice
            values = _list_tensors(args[2:]) if _list_tensors(args[1:2]) else []
            return is_on_device(args[0]) and all(is_on_device(value) or not value.ndim for value in values)
        writes_to_cpu = name.endswith("_") and args[0] is cpu_tensors[0] and not name.startswith("__r")
        return not (name in _REJECTS_CPU_SCALARS or writes_to_cpu or any(tensor.ndim for tensor in cpu_tensors))

    def _call(self, function, args, kwargs, is_cuda):
        if not (is_cuda and function.__name__.removesuffix("_like").removesuffix("_") in _RANDOM):
            return function(*args, **kwargs)
        cpu_state = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        result = function(*args, **kwargs)
        self.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(cpu_state)
        return result

    def _get_attribute(self, getter, tensor):
        value = getter(tensor)
        if isinstance(value, torch.device | Tensor) and is_on_device(tensor):
            return DEVICE if isinstance(value, torch.device) else _mark(value)
        return value

    def _move_tensor(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, _, memory_format = torch._C._nn._parse_to(*(args if name == "to" else [name]), **kwargs)
        if args and isinstance(args[0], Tensor) and is_on_device(args[0]):
            device = DEVICE
        is_cuda = is_on_device(tensor) if device is None else device.type == "cuda"
        copy = copy or is_cuda != is_on_device(tensor)
        result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=memory_format or torch.preserve_format)
        return _mark(result) if is_cuda else result


@contextlib.contextmanager
def use_second_device():
    """Make `accelerator=cuda` work in the block, with eager execution in float32."""
    generator = torch.Generator()
    cuda_functions = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "get_device_capability": lambda device=None: (7, 0),
        "is_current_stream_capturing": lambda: False,
        "mem_get_info": lambda: (2**34, 2**34),
        "default_generators": (generator,),
        "manual_seed_all": generator.manual_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state_all": lambda states: generator.set_state(states[0]),
    }
    with pytest.MonkeyPatch.context() as patch, _SecondDeviceMode(generator):
        for name, function in cuda_functions.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
        patch.setattr("lightning.pytorch.accelerators.cuda._clear_cuda_memory", lambda: None)
        patch.setattr("lightning_rl.runtime.egl_devices.list_egl_devices", list)
        yield
