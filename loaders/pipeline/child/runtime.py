"""The interpreter around the user's code: its modules, its random generators, its tracebacks."""

from __future__ import annotations

import importlib
import linecache
import os
import random
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from .patching import pin_environment, when_imported

_CHILD_FOLDER = str(Path(__file__).parent)
_STANDARD = str(Path(traceback.__file__).parent)
GPU_LISTS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_seed = 0


def seed(*key: object) -> None:
    """Seed every generator from the request, so that it does not depend on earlier requests."""
    global _seed
    _seed = zlib.crc32(repr(key).encode())
    random.seed(_seed)
    for name, prepare in _PREPARE.items():
        if name in sys.modules:
            prepare(sys.modules[name])


def _prepare_torch(torch: Any) -> None:
    """Also lets `torch.load` read tensors that were saved from a GPU, which is hidden here."""
    torch.default_generator.manual_seed(_seed)
    if not any(entry[2] is _restore_on_cpu for entry in torch.serialization._package_registry):
        torch.serialization.register_package(0, lambda _: None, _restore_on_cpu)


def _restore_on_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith(("cuda", "mps", "xpu")) else None


_PREPARE: dict[str, Callable[[Any], object]] = {
    "numpy": lambda numpy: numpy.random.seed(_seed),
    "torch": _prepare_torch,
}


def prepare_libraries() -> None:
    """Seed NumPy and torch as they arrive. A hidden GPU stays hidden, whatever the code sets."""
    for name, prepare in _PREPARE.items():
        when_imported(name, prepare)
    pin_environment({name: "" for name in GPU_LISTS if os.environ.get(name) == ""})


class ImportWatch:
    """Reports what the user's code imports."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if path is None and name not in sys.stdlib_module_names:
            frame: Any = sys._getframe(1)
            while frame.f_back and "importlib" in frame.f_code.co_filename:
                frame = frame.f_back
            if not is_library(frame.f_code.co_filename):
                self._report(name)


def is_library(file: str) -> bool:
    installed = "site-packages" in file or "dist-packages" in file
    is_standard = file.startswith(("<frozen", _STANDARD))
    return (installed or is_standard) and not file.startswith(_CHILD_FOLDER)


def is_user_code(file: str) -> bool:
    return not is_library(file) and not file.startswith(_CHILD_FOLDER)


def user_modules(roots: list[Path]) -> dict[str, str]:
    """The project's Python modules that are loaded, and their files."""
    found, prefixes = {}, tuple(f"{root}/" for root in roots)
    for name, module in list(sys.modules.items()):
        file: Any = getattr(module, "__dict__", {}).get("__file__")
        is_source = isinstance(file, str) and file.endswith(".py")
        if is_source and file.startswith(prefixes) and is_user_code(file):
            found[name] = file
    return found


def unload(modules: dict[str, str]) -> None:
    """The next import runs these again. Libraries stay loaded, which makes a reload quick."""
    for name in modules:
        parent, _, last = name.rpartition(".")
        getattr(sys.modules.get(parent), "__dict__", {}).pop(last, None)
        del sys.modules[name]
    importlib.invalidate_caches()
    linecache.clearcache()


def user_frames() -> Iterator[FrameType]:
    """Those that are running, innermost first. A script counts even if it is installed."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        is_ours = file.startswith((_CHILD_FOLDER, "<")) or module.startswith("batchlens.")
        if not is_ours and (module == "__main__" or not is_library(file)):
            yield frame


def summary_of(frame: FrameType) -> traceback.FrameSummary:
    return traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def frames_of(error: BaseException) -> list[traceback.FrameSummary]:
    """The user's own frames, and the library's last one if it was a library that raised."""
    walked = list(traceback.walk_tb(error.__traceback__))
    frames = list(traceback.StackSummary.extract(iter(walked)))
    main = {f.f_code.co_filename for f, _ in walked if f.f_globals.get("__name__") == "__main__"}
    if isinstance(error, SyntaxError) and error.filename:
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
    own = [f for f in frames if is_user_code(f.filename) or f.filename in main]
    last = [f for f in frames[-1:] if is_library(f.filename) and not f.filename.startswith("<")]
    return own[-12:] + [f for f in last if f not in own and Path(f.filename).stem != "argparse"]
