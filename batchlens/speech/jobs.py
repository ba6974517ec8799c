"""Export or measure each language in turn. A failure in one does not stop the others."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from batchlens.core.errors import BatchlensError, as_batchlens_error, reason
from batchlens.files.atomic import draft_folder, put_folder
from batchlens.files.text import read_json_object
from batchlens.speech import adapters
from batchlens.speech.libraries import libraries, redact_token, redacted_reason
from batchlens.speech.model_folder import (
    DECODER,
    ENCODER,
    REPORT,
    destination,
    graph_bytes,
    keep_other_files,
    require_replaceable,
)
from batchlens.speech.parity.clips import Clip, clips_in_language
from batchlens.speech.parity.results import Parity
from batchlens.speech.project import ExportProject
from batchlens.speech.report import LanguageResult


@dataclass(frozen=True)
class LanguageJob:
    """Its methods import torch, so that a mistake in the settings is reported without that wait."""

    project: ExportProject
    language: str
    adapter: Path
    clips: Sequence[Clip]
    notes: tuple[str, ...]
    title: str
    show_progress: Callable[[str], None]

    def report(self, step: str) -> None:
        self.show_progress(f"{self.title}: {step}")

    def export(self) -> LanguageResult:
        from batchlens.speech.export.convert import export_model
        from batchlens.speech.whisper import TorchWhisper

        project, flags = self.project, self.project.flags
        folder = project.folder(self.language)
        if self.adapter.resolve().is_relative_to(folder.resolve()):
            raise BatchlensError(
                f"{folder} would be replaced, and holds the adapter.", "Pass --out."
            )
        require_replaceable(folder, flags.force)
        self.report("loading the model")
        loaded = adapters.fingerprint(self.adapter)  # First: training may overwrite it meanwhile.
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
            result = LanguageResult(self.language, folder, export, notes=self.notes)
            del whisper  # It is merged now, and parity loads an unmerged one.
            if self.clips:
                result = self._measured(result, draft)
            require_replaceable(target := destination(folder, result.status), flags.force)
            if target != folder:
                kept = f"The model in {folder} was kept, since this one did not pass."
                result = replace(result, folder=target, notes=(*result.notes, kept))
            result.save(draft)
            keep_other_files(target, draft)
            put_folder(draft, target)
        return result

    def parity(self) -> LanguageResult:
        folder = self.project.folder(self.language)
        if not folder.is_dir():
            command = self.project.command("export", self.language)
            raise BatchlensError(f"{folder} does not exist.", f"Export it first:\n{command}")
        if not self.clips:
            cause = f"{self.project.data} has no clip in {self.language}."
            raise BatchlensError(cause, " ".join(self.notes))
        export = read_json_object(folder / REPORT).get("export")
        result = LanguageResult(self.language, folder, export, notes=self.notes)
        result = self._measured(result, folder)
        result.save(folder)
        return result

    def _measured(self, result: LanguageResult, folder: Path) -> LanguageResult:
        from batchlens.speech.parity.measure import compare_clips
        from batchlens.speech.runtime import OnnxWhisper
        from batchlens.speech.whisper import TorchWhisper

        project = self.project
        self.report("loading both models")
        onnx = OnnxWhisper(folder, project.flags.threads)
        token = project.token(self.language) or (result.export or {}).get("language_token")
        differences = adapters.mismatches(result.export or {}, project.model, self.adapter)
        pytorch = TorchWhisper(project.model, self.adapter, token)
        if any(onnx.config.get(name) != value for name, value in pytorch.shape.items()):
            raise BatchlensError(
                f"{folder} was not exported from {project.model}.", "Export it again."
            )
        clips, left_out = compare_clips(pytorch, onnx, self.clips, self.report)
        parity = Parity(
            language=self.language,
            model=project.model,
            adapter=str(self.adapter),
            data=str(project.data),
            tolerance=project.tolerance,
            sizes={"pytorch": pytorch.size, "onnx": graph_bytes(folder, "onnx/*.onnx")},
            clips=clips,
            left_out=left_out,
            mismatches=differences,
        )
        if pytorch.multilingual and not token:
            note = "No language token was given, so both models used the one that PyTorch detected."
            result = replace(result, notes=(*result.notes, note))
        return replace(result, parity=parity)


def run_languages(
    project: ExportProject,
    clips: Sequence[Clip],
    work: Callable[[LanguageJob], LanguageResult],
    report: Callable[[str], None],
    debug: bool,
) -> Iterator[LanguageResult]:
    languages = project.languages or adapters.known_languages()
    unused = () if project.languages else adapters.unused_defaults(project.mentioned_languages())
    for number, language in enumerate(sorted(languages, key=unused.__contains__), 1):
        title = f"{language} ({number} of {len(languages) - len(unused)})"
        try:
            adapter = adapters.find_adapter(language, languages)
            selected, notes = clips_in_language(clips, language)
            notes += adapters.check_adapter(adapter, project.model)
            job = LanguageJob(project, language, adapter, selected, tuple(notes), title, report)
            job.report("loading PyTorch")
            with libraries(project.flags.threads):
                result = work(job)
        except Exception as error:
            failure = _redacted(error, debug)
            result = LanguageResult(language, error=failure, unused_default=language in unused)
        yield result


def _redacted(error: Exception, debug: bool) -> BatchlensError:
    """The error as it is printed: explained, and without the hub token."""
    failure = as_batchlens_error(error)
    if failure is not error:  # Its message was shortened, perhaps in the middle of the token.
        cause = failure.cause.replace(reason(error), redacted_reason(error))
        failure = BatchlensError(cause, "--debug prints a traceback.")
    traced = debug and not isinstance(error, adapters.MissingAdapterError)
    detail = "".join(traceback.format_exception(error)) if traced else failure.detail
    return type(failure)(*map(redact_token, (failure.cause, failure.hint, detail)))
