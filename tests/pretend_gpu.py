"""A stand-in for Apple's GPU, the strictest kind. The CPU computes, and what the GPU would refuse is refused."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from msan.model import device

MPS = torch.device("mps", 0)
MAY_TAKE_BOTH = {"__getitem__", "__setitem__", "copy_", "_has_compatible_shallow_copy_type"}
ONLY_DESCRIBE = {"__get__", "__hash__", "__len__", "dim", "size", "is_floating_point", "is_complex", "numel"}


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cpu, is_mps = MPS, False, True


class PretendGpu(TorchFunctionMode):
    operations = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
        comes_from_gpu = ends_on_gpu = any(isinstance(x, OnGpu) for x in tensors)
        if name == "_parse_to":
            return function(*arguments, **options)
        if name == "to":
            target, dtype, *_ = torch._C._nn._parse_to(*arguments[1:], **options)
            target = next((x.device for x in tensors[1:]), target or tensors[0].device)
            arguments, ends_on_gpu = (tensors[0], dtype or tensors[0].dtype), target.type == "mps"
            options.pop("device", None), options.pop("dtype", None)
        elif name == "cpu" or options.get("device"):
            ends_on_gpu = torch.device(options.pop("device", "cpu")).type == "mps"
        elif comes_from_gpu:
            assert name not in ("numpy", "__array__") or options.get("force"), "NumPy cannot read a GPU's memory"
            assert name in MAY_TAKE_BOTH or all(isinstance(x, OnGpu) or not x.ndim for x in tensors), f"{name} mixes"
            if name == "adaptive_avg_pool2d":
                assert not any(
                    side % wanted for side, wanted in zip(arguments[0].shape[-2:], arguments[1], strict=True)
                )

        result = function(*arguments, **options)
        if name in ONLY_DESCRIBE and not isinstance(result, torch.Tensor):
            return result
        if comes_from_gpu or ends_on_gpu:
            assert device._mps_turn._is_owned(), f"{name} could run beside another thread's work"
            self.operations += 1
            return tree_map_only(torch.Tensor, _on_gpu if ends_on_gpu else _on_cpu, result)
        return result


def _on_gpu(tensor):
    assert tensor.dtype != torch.float64, "MPS has no float64"
    return tensor if isinstance(tensor, OnGpu) else tensor.as_subclass(OnGpu)


def _on_cpu(tensor):
    return tensor.as_subclass(torch.Tensor)


@contextmanager
def pretend_gpu():
    """In this thread, `device="mps"` works. Modules must replace their parameters as they move, to change class."""
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    try:
        with PretendGpu() as gpu:
            yield gpu
    finally:
        torch.__future__.set_overwrite_module_params_on_conversion(False)
