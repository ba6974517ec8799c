"""The imports of lens.py, and the `module:name` references for batchlens.toml."""

from __future__ import annotations

import json
from pathlib import Path

from batchlens.scaffold.project import Symbol, is_identifier
from batchlens.settings.files import CONFIG_NAME

LENS = "lens.py"


def quoted(text: str) -> str:
    """A Python string literal. For printable text it is valid TOML too."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


class Imports:
    def __init__(self) -> None:
        self.standard: set[str] = set()
        self.libraries: set[str] = set()
        self._names: dict[Symbol, str] = {}
        self._for_settings: set[Symbol] = set()

    def name(self, symbol: Symbol, avoiding: str = "") -> str:
        if symbol not in self._names:
            taken = {"Collator", "DataLoader", "Path", "collator", "dataset", "pipeline", avoiding}
            name = symbol.name
            while name in taken or name in self._names.values():
                name += "_"
            self._names[symbol] = name
        return self._names[symbol]

    def reference(self, symbol: Symbol) -> str:
        """`module:name` for the settings. It goes through lens.py if only that can import it."""
        if symbol.root == Path() and all(map(is_identifier, symbol.module.split("."))):
            return f"{symbol.module}:{symbol.name}"
        if symbol not in self._names:
            self._for_settings.add(symbol)
        return f"{Path(LENS).stem}:{self.name(symbol)}"

    def blocks(self) -> list[str]:
        standard, own, dynamic = set(self.standard), [], []
        for symbol, name in self._names.items():
            note = f"  # {CONFIG_NAME} names it." if symbol in self._for_settings else ""
            if all(map(is_identifier, symbol.module.split("."))):
                alias = f" as {name}" if name != symbol.name else ""
                own.append(f"from {symbol.module} import {symbol.name}{alias}{note}")
            else:
                standard.add("from importlib import import_module")
                dynamic.append(f"{name} = import_module({quoted(symbol.module)}).{symbol.name}")
        paths = [
            f"sys.path.insert(0, str(Path(__file__).parent / {quoted(root.as_posix())}))"
            for root in sorted({symbol.root for symbol in self._names} - {Path()})
        ]
        if paths:
            standard |= {"import sys", "from pathlib import Path"}
        groups = (standard, self.libraries, paths, own, dynamic)
        return ["\n".join(sorted(g, key=lambda s: (s.startswith("from"), s))) for g in groups]
