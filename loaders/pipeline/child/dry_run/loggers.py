"""Keep experiment loggers from starting a run, or from writing into the real job's."""

from __future__ import annotations

import importlib
from typing import Any

from ..patching import force_keywords, pin_environment, wrap

_ENVIRONMENT = {
    "BATCHLENS_DRY_RUN": "1",  # For the user's code, and for the tap.
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "SWANLAB_MODE": "disabled",
    "COMET_MODE": "DISABLED",
    "NEPTUNE_MODE": "debug",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_MLFLOW = (
    "start_run end_run active_run set_experiment create_experiment set_experiment_tag set_tag "
    "set_tags autolog log_param log_params log_metric log_metrics log_artifact log_artifacts "
    "log_dict log_text log_input log_figure log_image log_table"
)
# What these return accepts any call.
_SILENCED = {
    "aim": "Run",
    "clearml": "Task.init",
    "comet_ml": "start Experiment ExistingExperiment login",
    "dvclive": "Live",
    "mlflow": _MLFLOW,
    "neptune": "init_run",
    "swanlab": "init login log finish",
    "tensorboardX.writer": "SummaryWriter._get_file_writer",
    "torch.utils.tensorboard.writer": "SummaryWriter._get_file_writer",
    "trackio": "init log finish",
    "wandb": "login",
}


def install() -> None:
    pin_environment(_ENVIRONMENT)
    force_keywords("wandb:init", mode="disabled")  # Unlike a mock's, its `config` has the values.
    for module, names in _SILENCED.items():
        for name in names.split():
            wrap(f"{module}:{name}", _mock)


def _mock(*_: Any, **__: Any) -> Any:
    return importlib.import_module("unittest.mock").MagicMock()
