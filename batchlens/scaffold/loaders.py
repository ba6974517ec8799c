"""The calls in which a project hands its data to training: a DataLoader, or a Trainer."""

from __future__ import annotations

import ast
import re

from batchlens.scaffold.modules import Module, Project
from batchlens.scaffold.syntax import arguments, expression, free_names, keywords, last_name
from batchlens.scaffold.trace import Trace, likelihood

_TRAINER_ORDER = ("model", "args", "data_collator", "train_dataset", "eval_dataset", "tokenizer")
_KEPT = ("dataset", "batch_size", "collate_fn", "worker_init_fn", None)


def find_loaders(project: Project) -> list[tuple[Module, ast.Call]]:
    """The likeliest first."""
    found = []
    for name, calls in project.calls.items():
        for module, call in calls:
            given = arguments(call, _TRAINER_ORDER)
            if name.endswith("Trainer"):
                is_hf = _trainer_library(project, module, call) != ""
                takes_data = "train_dataset" in given or None in given
                if is_hf and takes_data:
                    found.append((module, call))
            elif name == "DataLoader" and (call.args or "dataset" in given):
                found.append((module, call))
    return sorted(found, key=lambda each: likelihood(*each))


def _trainer_library(project: Project, module: Module, call: ast.Call) -> str:
    home, cls = project.definition(module, call.func) or (module, None)
    lineage = project.lineage(home, cls) if isinstance(cls, ast.ClassDef) else []
    origins = [module.origin(call.func), *(m.origin(b) for m, c in lineage for b in c.bases)]
    found = (re.fullmatch(r"(transformers|trl)\..*Trainer", origin) for origin in origins)
    return next((match[1] for match in found if match), "")


def trace_loader(trace: Trace, module: Module, call: ast.Call) -> ast.expr:
    """What `pipeline()` returns, to give the batches of this call."""
    local = trace.reach(module, call)
    library = _trainer_library(trace.project, module, call)
    call = trace.adopt(module, call, local)
    if not library:
        call.keywords = [each for each in call.keywords if each.arg in _KEPT]
        call.args[2:] = []
        if not (call.args[1:] or keywords(call).keys() & {"batch_size", None}):
            call.keywords.append(ast.keyword("batch_size", ast.Constant(4)))
        tokenizer = _loaded_tokenizer(trace)
        return ast.Tuple([call, tokenizer]) if tokenizer else call

    given = arguments(call, _TRAINER_ORDER)
    if "train_dataset" not in given:  # It is in `**data_module`.
        given["train_dataset"] = ast.Subscript(given[None], ast.Constant("train_dataset"))
        get = ast.Attribute(given[None], "get")
        given.setdefault("data_collator", ast.Call(get, [ast.Constant("data_collator")], []))
    dataset, collator = given["train_dataset"], given.get("data_collator")
    tokenizer = given.get("processing_class") or given.get("tokenizer")
    if library == "trl":  # It tokenizes the rows itself, and batchlens can do so as it does.
        return ast.Tuple([dataset, tokenizer]) if tokenizer else dataset
    if collator is None:
        collator = trace.library("transformers.default_data_collator")
        if tokenizer:
            padding = trace.library("transformers.DataCollatorWithPadding")
            collator = ast.Call(padding, [tokenizer], [])
    keeps_columns = re.search(r"remove_unused_columns=False|_transform\(", ast.unparse(module.tree))
    if _is_from_transformers(trace, collator) and not keeps_columns:
        trace.statements += ast.parse(_MODEL_INPUTS).body
        dataset = ast.Call(expression("model_inputs"), [dataset], [])
    nodes = (node for each in (*trace.statements, call) for node in ast.walk(each))
    sizes = [
        n.value
        for n in nodes
        if getattr(n, "arg", "") == "per_device_train_batch_size" and isinstance(n, ast.keyword)
    ]
    size = ast.keyword("batch_size", sizes[-1] if sizes else ast.Constant(4))
    loader = trace.library("torch.utils.data.DataLoader")
    result = ast.Call(loader, [dataset], [size, ast.keyword("collate_fn", collator)])
    # Whisper's Trainer is often given the feature extractor in the tokenizer's place.
    is_tokenizer = tokenizer and "tok" in last_name(tokenizer).lower()
    return ast.Tuple([result, tokenizer]) if tokenizer and is_tokenizer else result


def _loaded_tokenizer(trace: Trace) -> ast.expr | None:
    """The variable that the script loads a tokenizer into. A collator may hold only its pad id."""
    for statement in reversed(trace.statements):
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(kind, "from_pretrained"))):
                if "Tokenizer" in last_name(kind):
                    return ast.Name(name, ast.Load())
    return None


_MODEL_INPUTS = '''
def model_inputs(rows):
    """Trainer drops the columns that the model does not take."""
    ends = ("_ids", "_mask", "_features", "_values", "_positions", "label", "labels")
    columns = getattr(rows, "column_names", None) or ()
    unused = [name for name in columns if not name.endswith(ends)]
    return rows.remove_columns(unused) if unused else rows
'''


def _is_from_transformers(trace: Trace, collator: ast.expr) -> bool:
    """Such a collator fails on a column of text, where the project's own may need that column."""
    values = [collator]
    for node in (node for statement in trace.statements for node in ast.walk(statement)):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(collator):
            values.append(node.value)
    names = (name for value in values for name in free_names(getattr(value, "func", value)))
    return any(trace.imports.get(name, [""])[0].startswith("transformers") for name in names)
