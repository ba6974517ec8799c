"""Export or measure each language in turn. What goes wrong with one is its own outcome."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import draft_folder, put_folder
from batchlens.files.text import read_json_object
from batchlens.speech import adapters
from batchlens.speech.export.destination import destination, keep_other_files, require_replaceable
from batchlens.speech.layout import DECODER, ENCODER, REPORT, graph_bytes
from batchlens.speech.libraries import libraries
from batchlens.speech.outcome import Outcome
from batchlens.speech.parity.clips import Clip, in_language, opened_clips
from batchlens.speech.parity.provenance import fingerprint, mismatches
from batchlens.speech.parity.results import Parity
from batchlens.speech.project import Project
from batchlens.speech.secrecy import safe_reason, scrubbed


@dataclass(frozen=True)
class Job:
    """Its methods import torch, so that a mistake in the settings is reported without that wait."""

    project: Project
    language: str
    adapter: Path
    clips: Sequence[Clip]
    notes: tuple[str, ...]
    report: Callable[[str], None]

    def export(self) -> Outcome:
        from batchlens.speech.export.convert import export_model
        from batchlens.speech.whisper import TorchWhisper

        project, flags, folder = (
            self.project,
            self.project.flags,
            self.project.folder(self.language),
        )
        if self.adapter.resolve().is_relative_to(folder.resolve()):
            raise BatchlensError(
                f"{folder} would be replaced, and holds the adapter.", "Pass --out."
            )
        require_replaceable(folder, flags.force)
        self.report("loading the model")
        loaded = fingerprint(self.adapter)  # Now: training may save over it during the export.
        whisper = TorchWhisper(project.model, self.adapter, project.token(self.language))
        with draft_folder(folder) as draft:
            difference = export_model(whisper, draft, flags.int8, flags.threads, self.report)
            export = {
                "model": project.model,
                "adapter": str(self.adapter),
                "adapter_fingerprint": loaded,
                "language_token": whisper.token,
                "int8": flags.int8,
                "encoder_bytes": graph_bytes(draft, ENCODER),
                "decoder_bytes": graph_bytes(draft, DECODER),
                "logit_difference": difference,
            }
            outcome = Outcome(self.language, folder, export, notes=self.notes)
            del whisper  # It is merged now, and parity loads an unmerged one.
            if self.clips:
                outcome = self._measured(outcome, draft)
            require_replaceable(target := destination(folder, outcome.status), flags.force)
            if target != folder:
                kept = f"The model in {folder} was kept, since this one did not pass."
                outcome = replace(outcome, folder=target, notes=(*outcome.notes, kept))
            outcome.save(draft)
            keep_other_files(target, draft)
            put_folder(draft, target)
        return outcome

    def parity(self) -> Outcome:
        folder = self.project.folder(self.language)
        if not folder.is_dir():
            command = self.project.command("export", self.language)
            raise BatchlensError(f"{folder} does not exist.", f"Export it first:\n{command}")
        if not self.clips:
            cause = f"{self.project.data} has no clip in {self.language}."
            raise BatchlensError(cause, " ".join(self.notes))
        export = read_json_object(folder / REPORT).get("export")
        outcome = self._measured(Outcome(self.language, folder, export, notes=self.notes), folder)
        outcome.save(folder)
        return outcome

    def _measured(self, outcome: Outcome, folder: Path) -> Outcome:
        from batchlens.speech.parity.measure import compare_clips
        from batchlens.speech.runtime import OnnxWhisper
        from batchlens.speech.whisper import TorchWhisper

        project = self.project
        self.report("loading both models")
        onnx = OnnxWhisper(folder, project.flags.threads)
        token = project.token(self.language) or (outcome.export or {}).get("language_token")
        differences = mismatches(outcome.export or {}, project.model, self.adapter)
        pytorch = TorchWhisper(project.model, self.adapter, token)
        if any(onnx.config.get(name) != value for name, value in pytorch.shape.items()):
            raise BatchlensError(
                f"{folder} was not exported from {project.model}.", "Export it again."
            )
        clips, left_out = compare_clips(pytorch, onnx, self.clips, self.report)
        parity = Parity(
            *(self.language, project.model, str(self.adapter), str(project.data)),
            project.tolerance,
            {"pytorch": pytorch.size, "onnx": graph_bytes(folder, "onnx/*.onnx")},
            clips,
            left_out,
            differences,
        )
        detected = pytorch.multilingual and not token
        note = "No language token was given, so both models used the one that PyTorch detected."
        return replace(outcome, parity=parity, notes=(*outcome.notes, *[note] * detected))


def outcomes(
    project: Project, work: Callable[[Job], Outcome], report: Callable[[str], None], debug: bool
) -> Iterator[Outcome]:
    """The data is opened first: a broken manifest should not cost an export."""
    languages = project.languages or adapters.known_languages()
    foreign = () if project.languages else adapters.foreign_languages(project.mentioned())
    with opened_clips(project.data, project.flags.split) as clips:
        for number, language in enumerate(sorted(languages, key=foreign.__contains__), 1):
            title = f"{language} ({number} of {len(languages) - len(foreign)})"
            try:
                adapter = adapters.find_adapter(language, languages)
                own, notes = in_language(clips, language)
                notes += adapters.check_adapter(adapter, project.model)
                job = Job(project, language, adapter, own, tuple(notes), _titled(title, report))
                job.report("loading PyTorch")
                with libraries(project.flags.threads):
                    outcome = work(job)
            except Exception as error:
                outcome = Outcome(
                    language, error=_explained(error, debug), foreign=language in foreign
                )
            yield outcome


def _titled(title: str, report: Callable[[str], None]) -> Callable[[str], None]:
    return lambda step: report(f"{title}: {step}")


def _explained(error: Exception, debug: bool) -> BatchlensError:
    if isinstance(error, BatchlensError):
        ours = error
    elif isinstance(error, OSError):
        ours = BatchlensError(f"Cannot use {error.filename or 'the disk'}: {safe_reason(error)}.")
    else:
        cause = f"Unexpected {type(error).__name__}: {safe_reason(error)}."
        ours = BatchlensError(cause, "--debug prints a traceback.")
    traced = debug and not isinstance(error, adapters.MissingAdapterError)
    detail = "".join(traceback.format_exception(error)) if traced else ours.detail
    return type(ours)(*map(scrubbed, (ours.cause, ours.hint, detail)))
