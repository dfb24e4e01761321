"""A GPU where there is none. Its tensors are the CPU's, so they have values, but they obey a GPU's rules."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import torch
import torch._dynamo  # optimisers import it, and it looks at the real Generator
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
_TAKE_BOTH = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "backward", "grad"}
_READ = {
    "item",
    "tolist",
    "__bool__",
    "__float__",
    "__int__",
    "__index__",
    "__format__",
    "equal",
    "nonzero",
    "bincount",
}
_READ_IN_BACKWARD = {"cumprod", "prod"}
_MADE_ON_HOST = {"tensor", "as_tensor", "new_tensor"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}


def _storage(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_there(tensor):
    return getattr(_storage(tensor), "on_gpu", False)


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _refuse_backward(_):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


class SimulatedGpu(TorchFunctionMode):
    """It refuses mixed devices, float64 on `mps` and cuDNN's backward in eval mode, and lists the host's `waits`."""

    def __init__(self, kind):
        super().__init__()
        self.device, self.waits = torch.device(kind), []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        given = _tensors(args[0] if name == "__deepcopy__" else (args, kwargs))  # its memo holds no operands
        there = any(map(_is_there, given))
        if name == "__get__" and there:
            claims = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
            if function.__self__.__name__ in claims:
                return claims[function.__self__.__name__]
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        if str(kwargs.get("device")) == "meta":  # transformers fills in only the buffers that it finds there
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == self.device.type, CPU
        elif there:
            self._check(name, args, given)
        if there and (name in _READ | _MADE_ON_HOST or (name in _READ_IN_BACKWARD and args[0].requires_grad)):
            self.waits.append(name)
        result = function(*args, **kwargs)
        if there and name in _RECURRENT and not args[-3] and result[0].requires_grad and self.device.type == "cuda":
            result[0].register_hook(_refuse_backward)
        return self._placed(result) if there and name != "copy_" else result

    def _check(self, name, args, given):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        here = [tensor for tensor in given if not _is_there(tensor) and tensor.ndim]
        if name in ("__getitem__", "__setitem__") and _is_there(args[0]):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            masks = [index for index in _tensors(parts) if index.dtype == torch.bool]
            self.waits += [name] * bool(here or masks or any(isinstance(part, list) for part in parts))
            here = [tensor for tensor in here if any(tensor is value for value in args[2:])]
        if here and name not in _TAKE_BOTH:
            raise RuntimeError(f"{name}: expected all tensors to be on the same device, found {self.device} and cpu")
        self.waits += [name] * bool(here)

    def _moved(self, name, tensor, *args, **kwargs):
        copy, layout = kwargs.pop("copy", False), kwargs.pop("memory_format", torch.preserve_format)
        if args and isinstance(args[0], torch.Tensor):
            there, dtype = _is_there(args[0]), args[0].dtype
        elif name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            there = _is_there(tensor) if device is None else device.type == self.device.type
        else:
            there, dtype = name == "cuda", None
        crosses = there != _is_there(tensor)
        self.waits += [name] * crosses
        moved = tensor.to(dtype=dtype, copy=copy or crosses, memory_format=layout)
        return self._placed(moved) if there else moved

    def _placed(self, result):
        for tensor in _tensors(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("the MPS framework doesn't support float64")
            _storage(tensor).on_gpu = True
        return result


@contextlib.contextmanager
def simulated_gpu(kind="cuda", memory=16e9):
    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

        def __init__(self, device="cpu"):
            super().__init__()
            self.claimed = torch.device(device)

        device = property(lambda self: self.claimed)

    driver = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda _: "Simulated",
        "get_device_properties": lambda _: SimpleNamespace(total_memory=memory),
        "get_rng_state": lambda _: torch.get_rng_state(),
        "set_rng_state": lambda state, _: torch.set_rng_state(state),
        "manual_seed": torch.default_generator.manual_seed,
    }
    with (
        mock.patch.multiple(getattr(torch, kind), create=True, **driver),
        mock.patch("torch.backends.mps.is_available", return_value=kind == "mps"),
        mock.patch("torch.accelerator.current_accelerator", return_value=None),
        mock.patch("torch.nn.RNNBase.flatten_parameters"),
        mock.patch("torch.Generator", Generator),
        SimulatedGpu(kind) as gpu,
    ):
        yield gpu
