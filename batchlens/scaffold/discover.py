"""Find a project's datasets and collators by reading its source. None of it is run."""

from __future__ import annotations

import ast
import keyword
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

LARGEST_FILE = 1_000_000
_SKIPPED_FOLDERS = {"__pycache__", "build", "dist", "node_modules", "site-packages", "venv"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_TESTS = re.compile(r"tests?|test_.*|.*_tests?|conftest")
_NOT_BUILT = re.compile(r".*(Enum|Error|Exception|Protocol|TypedDict)")
_BARE_DATASETS = {"Dataset", "IterableDataset", "Generic", "ABC", "object"}
_FACTORY_VERBS = {"build", "create", "get", "make"}


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str = ""
    required: bool = True
    literal: str | None = None  # The default as source, if it needs no imports.
    positional_only: bool = False


@dataclass(frozen=True)
class Symbol:
    """A top-level name, importable from `module` once `root` is on the path."""

    name: str
    path: Path
    root: Path
    parameters: tuple[Parameter, ...] = ()
    takes_samples: bool = False  # A collate function, as opposed to what builds one.

    @property
    def module(self) -> str:
        return ".".join(_module_path(self.path).relative_to(self.root).parts)

    def __str__(self) -> str:
        return f"{self.path.as_posix()}:{self.name}"


@dataclass(frozen=True)
class Project:
    """Datasets and collators come likeliest first."""

    datasets: tuple[Symbol, ...]
    collators: tuple[Symbol, ...]
    classes: tuple[Symbol, ...]
    constants: tuple[Symbol, ...]
    event_names: Symbol | None
    uses_torch: bool


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-zA-Z])2(?=[a-zA-Z])", "_to_", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", spaced)]


def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def nearest_first(symbols: Iterable[Symbol], to: Symbol | None) -> list[Symbol]:
    """Those that share words and folders with `to` lead. Ties keep their order."""
    if to is None:
        return list(symbols)

    def nearness(symbol: Symbol) -> int:
        shared = set(words(symbol.name)) & set(words(to.name)) - {"data", "dataset"}
        return 2 * len(shared) + _shared_depth(symbol.path, to.path)

    return sorted(symbols, key=nearness, reverse=True)


def _shared_depth(one: Path, other: Path) -> int:
    return len({one, *one.parents} & {other, *other.parents})


def discover(folder: Path) -> Project:
    modules = list(_read(folder))
    roots, family = _roots(modules), _Family(modules)
    calls = Counter(name for module in modules for name in module.calls)

    def symbol(
        module: _Module, name: str, parameters: Iterable[Parameter] = (), samples: bool = False
    ) -> Symbol:
        root = next(parent for parent in _module_path(module.path).parents if parent in roots)
        return Symbol(name, module.path, root, tuple(parameters), samples)

    def likelihood(found: Symbol) -> tuple[bool, int]:
        return found.name.startswith(("_", "Base")), -calls[found.name]

    classes, declared, duck_typed, collators = [], [], [], []
    for member in family.members:
        lineage = family.lineage(member)
        outside, methods = family.outside_bases(lineage), _methods(lineage)
        if any(map(_NOT_BUILT.fullmatch, outside)) or _is_abstract(methods):
            continue
        found = symbol(member.module, member.node.name, _constructor(lineage))
        classes.append(found)
        names = " ".join([*outside, *(ancestor.node.name for ancestor in lineage)]).lower()
        if any(base.endswith("Dataset") for base in outside):
            if methods.keys() & {"__getitem__", "__iter__"} or outside - _BARE_DATASETS:
                declared.append(found)
        elif {"__len__", "__getitem__"} <= methods.keys():
            if "keys" not in methods and not any(base.endswith("Mapping") for base in outside):
                duck_typed.append(found)
        elif "collat" in names and ("__call__" in methods or "collat" in str(outside).lower()):
            collators.append(found)
    for module in modules:
        for node in module.body:
            if isinstance(node, ast.FunctionDef) and "collat" in node.name.lower():
                parameters = _parameters(node.args, module)
                if _FACTORY_VERBS & set(words(node.name)[:1]):
                    collators.append(symbol(module, node.name, parameters))
                elif parameters:
                    collators.append(symbol(module, node.name, parameters[1:], samples=True))

    datasets = [*sorted(declared, key=likelihood), *sorted(duck_typed, key=likelihood)]
    chosen = datasets[0] if datasets else None
    constants = [symbol(module, name) for module in modules for name in module.constants]
    return Project(
        datasets=tuple(datasets),
        collators=tuple(nearest_first(sorted(collators, key=likelihood), chosen)),
        classes=tuple(classes),
        constants=tuple(constants),
        event_names=_event_names(nearest_first(constants, chosen)),
        uses_torch=any(
            origin.partition(".")[0] == "torch"
            for module in modules
            for origin in module.imports.values()
        ),
    )


def _event_names(constants: list[Symbol]) -> Symbol | None:
    event = "event( type)?( name)?s?"
    for pattern in (f"(event )?(type )?id to {event}|event (type )?id to name", f"{event} to id"):
        for constant in constants:
            if re.fullmatch(pattern, " ".join(words(constant.name))):
                return constant
    return None


class _Module:
    """The top level of one file."""

    def __init__(self, path: Path, tree: ast.Module) -> None:
        self.path = path
        self.body = tree.body
        self.imports: dict[str, str] = {}
        self.calls: list[str] = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self.imports |= {alias.asname or alias.name: alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                origin = "." * node.level + (f"{node.module}." if node.module else "")
                self.imports |= {a.asname or a.name: origin + a.name for a in node.names}
            elif isinstance(node, ast.Call):
                self.calls.append(_last_name(node.func))
                self.calls += [_last_name(k.value) for k in node.keywords if k.arg == "collate_fn"]
        self.constants: dict[str, ast.expr] = {}
        for node in self.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                self.constants |= {t.id: node.value for t in targets if isinstance(t, ast.Name)}

    def defines(self, name: str) -> bool:
        definitions = (n for n in self.body if isinstance(n, ast.ClassDef | ast.FunctionDef))
        return name in self.constants or any(node.name == name for node in definitions)


def _read(folder: Path) -> Iterator[_Module]:
    for parent, folders, files in os.walk(folder):
        here = Path(parent)
        if here != folder and any(mark in files or mark in folders for mark in _ENVIRONMENT_MARKS):
            folders.clear()
            continue
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _SKIPPED_FOLDERS or _TESTS.fullmatch(name))
        )
        for name in sorted(name for name in files if name.endswith(".py")):
            path = (here / name).relative_to(folder)
            # A dot in a file's name cannot be spelled as a module.
            if "." in path.stem or _TESTS.fullmatch(path.stem):
                continue
            if str(path) not in ("lens.py", "__init__.py") and (tree := _parse(folder / path)):
                yield _Module(path, tree)


def _parse(path: Path) -> ast.Module | None:
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Bad escapes in the user's strings.
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _module_path(path: Path) -> Path:
    is_package = path.name == "__init__.py" and is_identifier(path.parent.name)
    return path.parent if is_package else path.with_suffix("")


def _roots(modules: list[_Module]) -> set[Path]:
    """The folders that the project's own imports start from."""
    by_path = {_module_path(module.path): module for module in modules}
    origins = {origin for module in modules for origin in module.imports.values()}
    src_is_imported = any(origin.partition(".")[0] == "src" for origin in origins)
    roots = {Path()}
    for module in modules:
        for folder in module.path.parents[:-1]:
            is_src = folder.name == "src" and folder not in by_path and not src_is_imported
            if is_src or not is_identifier(folder.name):
                roots.add(folder)
        # Scripts import their neighbours by bare name. Asking that the neighbour defines the name
        # keeps a file called datasets.py from being taken for the library.
        for origin in module.imports.values():
            *parts, name = origin.split(".")
            if parts and parts[0] and Path(*parts) not in by_path:
                for folder in module.path.parents:
                    other = by_path.get(folder.joinpath(*parts))
                    if other and other is not module and other.defines(name):
                        roots.add(folder)
    return roots


@dataclass(frozen=True)
class _Class:
    module: _Module
    node: ast.ClassDef


class _Family:
    """Which of the project's classes inherits from which."""

    def __init__(self, modules: list[_Module]) -> None:
        self.members = [
            _Class(module, node)
            for module in modules
            for node in module.body
            if isinstance(node, ast.ClassDef)
        ]
        self._ours = {"", *(part for m in modules for part in _module_path(m.path).parts)}
        self._named: dict[str, list[_Class]] = defaultdict(list)
        for member in self.members:
            self._named[member.node.name].append(member)

    def lineage(self, member: _Class) -> list[_Class]:
        """The class and its ancestors in the project, in the order that methods are looked up."""

        def climb(child: _Class, below: list[_Class]) -> Iterator[_Class]:
            yield child
            for base in self._bases(child):
                if isinstance(base, _Class) and base not in below:
                    yield from climb(base, [*below, child])

        # An ancestor that two bases share comes after both.
        return list(dict.fromkeys(reversed(list(climb(member, [])))))[::-1]

    def outside_bases(self, lineage: list[_Class]) -> set[str]:
        return {base for member in lineage for base in self._bases(member) if isinstance(base, str)}

    def _bases(self, member: _Class) -> Iterator[_Class | str]:
        for base in member.node.bases:
            head, *rest = ast.unparse(base).partition("[")[0].split(".")
            *origin, name = [*member.module.imports.get(head, head).split("."), *rest]
            others = [other for other in self._named.get(name, []) if other != member]
            if origin and origin[0] not in self._ours:
                others = []
            home = member.module.path
            yield max(
                others,
                key=lambda other: (
                    len(set(origin) & set(_module_path(other.module.path).parts)),
                    _shared_depth(other.module.path, home),
                ),
                default=name,
            )


def _last_name(node: ast.expr) -> str:
    while isinstance(node, ast.Call):
        node = node.func
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def _methods(lineage: list[_Class]) -> dict[str, ast.FunctionDef]:
    nodes = (node for member in reversed(lineage) for node in member.node.body)
    return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}


def _is_abstract(methods: dict[str, ast.FunctionDef]) -> bool:
    marks = (_last_name(mark) for method in methods.values() for mark in method.decorator_list)
    endings = (methods[name].body[-1] for name in methods.keys() & {"__getitem__", "__call__"})
    raised = (_last_name(end.exc) for end in endings if isinstance(end, ast.Raise) and end.exc)
    return "abstractmethod" in marks or "NotImplementedError" in raised


def _constructor(lineage: list[_Class]) -> list[Parameter]:
    for place, member in enumerate(lineage):
        if method := _methods([member]).get("__init__"):
            own = _parameters(method.args, member.module)[1:]
            taken = {parameter.name for parameter in own}
            return own + [
                p for p in _forwarded(method, lineage[place + 1 :]) if p.name not in taken
            ]
        if _is_dataclass(member):
            ancestors = filter(_is_dataclass, reversed(lineage[place:]))
            return list({p.name: p for ancestor in ancestors for p in _fields(ancestor)}.values())
    return []


def _forwarded(method: ast.FunctionDef, ancestors: list[_Class]) -> list[Parameter]:
    """The parent's parameters that `super().__init__(**kwargs)` leaves to the caller."""
    for call in ast.walk(method) if method.args.kwarg else ():
        if isinstance(call, ast.Call) and _last_name(call.func) == "__init__":
            named = {argument.arg for argument in call.keywords}
            given = [a for a in call.args if not isinstance(a, ast.Starred)]
            placed = sum(_last_name(argument) != "self" for argument in given)
            if None in named:
                return [p for p in _constructor(ancestors)[placed:] if p.name not in named]
    return []


def _is_dataclass(member: _Class) -> bool:
    return any(_last_name(mark) in ("dataclass", "define") for mark in member.node.decorator_list)


def _fields(member: _Class) -> Iterator[Parameter]:
    for node in member.node.body:
        if not (isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)):
            continue
        default = node.value
        if re.search(r"\b(ClassVar|KW_ONLY)\b", ast.unparse(node.annotation)):
            continue
        if isinstance(default, ast.Call) and _last_name(default) == "field":
            options = {option.arg: option.value for option in default.keywords}
            if "init" in options and ast.unparse(options["init"]) == "False":
                continue
            has_factory = options.keys() & {"default_factory", "factory"}
            default = default if has_factory else options.get("default")
        yield _parameter(node.target.id, node.annotation, default, member.module)


def _parameters(arguments: ast.arguments, module: _Module) -> list[Parameter]:
    placed = [*arguments.posonlyargs, *arguments.args]
    unset: list[ast.expr | None] = [None] * (len(placed) - len(arguments.defaults))
    defaults = [*unset, *arguments.defaults, *arguments.kw_defaults]
    return [
        _parameter(each.arg, each.annotation, default, module, each in arguments.posonlyargs)
        for each, default in zip([*placed, *arguments.kwonlyargs], defaults, strict=True)
    ]


def _parameter(
    name: str,
    annotation: ast.expr | None,
    default: ast.expr | None,
    module: _Module,
    positional_only: bool = False,
) -> Parameter:
    if isinstance(default, ast.Name):
        default = module.constants.get(default.id, default)
    literal = None
    if isinstance(default, ast.Constant):
        literal = repr(default.value)
    hint = ast.unparse(annotation).strip("'") if annotation else ""
    return Parameter(name, hint, default is None, literal, positional_only)
