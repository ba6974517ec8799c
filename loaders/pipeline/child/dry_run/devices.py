"""Let code that was written for several GPUs run in one process on the CPU."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import Any

from ..patching import force_keywords, stub, when_imported, wrap

_GPU = re.compile(r"(cuda|mps|xpu)(:\d+)?")
# In the shell of a running job's container, these would make us one of its ranks.
_RANK_VARIABLES = (
    *("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
    *("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE"),
    *("ACCELERATE_USE_DEEPSPEED", "ACCELERATE_USE_FSDP", "ACCELERATE_MIXED_PRECISION"),
)
_CUDA_RESULTS = {
    "set_device": None,
    "synchronize": None,
    "reset_peak_memory_stats": None,
    "current_device": 0,
    "is_bf16_supported": False,
    "get_device_name": "cpu",
    "get_device_capability": (0, 0),
}


def leave_the_job() -> None:
    for name in _RANK_VARIABLES:
        os.environ.pop(name, None)


def install() -> None:
    when_imported("torch", _redirect_to_cpu)
    for name, result in _CUDA_RESULTS.items():
        stub(f"torch.cuda:{name}", result)
    stub("torch.backends.mps:is_available", False)
    stub("torch:set_default_device")
    wrap("torch.distributed:init_process_group", _one_rank)
    wrap("torch.distributed:new_group", lambda original, *_, **__: original([0]))
    wrap("torch.distributed:barrier", lambda original, *_, **__: original())
    wrap("torch.distributed.device_mesh:init_device_mesh", _mesh_of_one)
    for name in ("spawn", "start_processes"):
        wrap(f"torch.multiprocessing:{name}", lambda _, fn, args=(), *__, **___: fn(0, *args))
    for wrapper in (
        "torch.nn.parallel.distributed:DistributedDataParallel",
        "torch.distributed.fsdp:FullyShardedDataParallel",
    ):
        wrap(f"{wrapper}.__init__", _hold_module)
        wrap(f"{wrapper}.forward", lambda _, self, *args, **kwargs: self.module(*args, **kwargs))
    wrap("torch.distributed.fsdp:fully_shard", lambda _, module, **__: module)
    force_keywords(
        "accelerate.accelerator:Accelerator.__init__",
        mixed_precision="no",
        deepspeed_plugin=None,
        fsdp_plugin=None,
        log_with=None,
    )


def _redirect_to_cpu(torch: Any) -> None:
    def on_cpu(value: Any) -> Any:
        is_gpu = isinstance(value, str | torch.device) and _GPU.fullmatch(str(value))
        return "cpu" if is_gpu else value

    class CpuOnly(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
            if name in ("cuda", "pin_memory"):
                return args[0]
            if name in ("to", "_parse_to", "device"):  # There, a number is a GPU's.
                place = int(name == "to")
                if args[place:] and type(args[place]) is int:
                    args = (*args[:place], "cpu", *args[place + 1 :])
                args = tuple(map(on_cpu, args))
            if "device" in kwargs:
                device = kwargs["device"]
                kwargs["device"] = "cpu" if type(device) is int else on_cpu(device)
            kwargs.pop("pin_memory", None)
            return function(*args, **kwargs)

    CpuOnly().__enter__()


def _one_rank(original: Callable[..., None], *_: Any, **__: Any) -> None:
    original("gloo", store=sys.modules["torch.distributed"].HashStore(), rank=0, world_size=1)


def _mesh_of_one(
    original: Callable[..., Any], device_type: str, mesh_shape: Any, **kwargs: Any
) -> Any:
    return original("cpu", (1,) * len(mesh_shape), **kwargs)


def _hold_module(_: Any, wrapper: Any, module: Any, *__: Any, **___: Any) -> None:
    sys.modules["torch"].nn.Module.__init__(wrapper)
    is_fsdp = hasattr(type(wrapper), "module")  # There it is a property.
    wrapper._modules["_fsdp_wrapped_module" if is_fsdp else "module"] = module
