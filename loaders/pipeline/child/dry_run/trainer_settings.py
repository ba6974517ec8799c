"""Switch off the settings of a trainer that need a GPU, log, upload or save. None shapes data."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from ..patching import when_imported, wrap
from ..trainers import LIGHTNING

_TRANSFORMERS = {
    "use_cpu": True,
    "report_to": "none",
    "fsdp": "",
    **dict.fromkeys(("tf32", "deepspeed", "fsdp_config", "ddp_backend", "parallelism_config")),
    **dict.fromkeys(("torch_compile_backend", "torch_compile_mode")),
    **dict.fromkeys(("fp16", "fp16_full_eval", "torch_compile", "push_to_hub"), False),
    **dict.fromkeys(("use_liger_kernel", "use_vllm", "activation_offloading"), False),
    **dict.fromkeys(("precompute_ref_log_probs", "enable_jit_checkpoint"), False),
}
_LIGHTNING = {"accelerator": "cpu", "devices": 1, "num_nodes": 1, "strategy": "auto"}


def install() -> None:
    wrap("transformers.training_args:TrainingArguments.__post_init__", _on_cpu)
    when_imported("transformers.training_args", _never_save)
    for package in LIGHTNING:
        wrap(f"{package}.trainer.trainer:Trainer.__init__", partial(_lightning_on_cpu, package))


def _on_cpu(post_init: Callable[[Any], None], arguments: Any) -> None:
    fp16 = arguments.fp16
    vars(arguments).update({k: v for k, v in _TRANSFORMERS.items() if k in vars(arguments)})
    post_init(arguments)
    arguments.fp16 = fp16  # Scripts read it, to pad to a multiple of 8.


def _never_save(module: Any) -> None:
    module.TrainingArguments.should_save = False


def _lightning_on_cpu(package: str, init: Callable[..., None], trainer: Any, **kwargs: Any) -> None:
    # The default environment would be that of the SLURM or torchrun job that we stand beside.
    environment = import_module(f"{package}.plugins.environments").LightningEnvironment()
    logger = import_module(f"{package}.loggers.logger").DummyLogger()
    forced = {"plugins": [environment], "logger": logger, "precision": None, "profiler": None}
    init(trainer, **kwargs | _LIGHTNING | forced)
