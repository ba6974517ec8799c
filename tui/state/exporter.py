"""Exports from the app."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from batchlens.core.printable import counted
from batchlens.tui.state.navigator import Navigator
from batchlens.tui.state.notices import Notice, NoticeQueue
from batchlens.tui.state.reader import DatasetReader
from batchlens.tui.state.worker import Slot

if TYPE_CHECKING:
    from batchlens.export.copy.drop import Dropped
    from batchlens.loaders.dataset import Dataset


class ExportFailure(Notice):
    """It is printed on exit if the app closes before it could be shown."""


class Exporter:
    def __init__(
        self, reader: DatasetReader, navigator: Navigator, notices: NoticeQueue, folder: Path
    ) -> None:
        self.folder = folder
        self.paths: list[Path] = []
        self._reader, self._navigator, self._notices = reader, navigator, notices

    def export(
        self, path: Path | None = None, keep_all: bool = False, context: object = None
    ) -> None:
        """Write the current batch, or the current sample with its database `context`.

        No file is replaced: a name that is taken gets a number.
        """
        if (dataset := self._reader.dataset) is None or not self._reader.count:
            self._notices.warn("There is nothing to export.")
            return
        selected, index = sorted(self._navigator.selection), self._navigator.index
        if context:
            self.export_samples(dataset, lambda: [index], path, keep_all, {index: context})
        else:  # The cursor's sample may not have been read yet, so its batch is found later.
            self.export_samples(
                dataset, lambda: selected or dataset.batch_at(index), path, keep_all
            )

    def export_samples(
        self,
        dataset: Dataset,
        find_indices: Callable[[], Sequence[int]],
        path: Path | None = None,
        keep_all: bool = False,
        contexts: Mapping[int, object] | None = None,
    ) -> None:
        """`dataset` need not be the one on screen."""

        def work() -> tuple[Path, int]:
            from batchlens.export import write

            indices = find_indices()
            target = path or self.folder / write.suggested_name(dataset.split_name, indices)
            written = write.export_new(dataset, indices, target.absolute(), keep_all, contexts)
            return written, len(indices)

        def done(result: tuple[Path, int]) -> None:
            written, count = result
            self.paths.append(written)
            self._notices.inform(f"Exported {counted(count, 'sample')} to {written}")

        failed = partial(self._notices.error, prefix="Not exported. ", kind=ExportFailure)
        self._reader.worker.submit(Slot.EXPORT, work, done, failed)

    def write(self, name: str, content: Callable[[], bytes]) -> None:
        """A new file in the export folder, of what `content` makes on the worker's thread."""

        def work() -> Path:
            from batchlens.export.write import writing
            from batchlens.files.atomic import write_new

            with writing(path := (self.folder / name).absolute()):
                return write_new(path, content())

        def done(written: Path) -> None:
            self.paths.append(written)
            self._notices.inform(f"Exported {written}")

        failed = partial(self._notices.error, prefix="Not exported. ", kind=ExportFailure)
        self._reader.worker.submit(Slot.EXPORT, work, done, failed)

    def suggest_copy(self, dataset: Dataset, then: Callable[[Path], None]) -> None:
        """Finds a free name for `drop`, or says why rows cannot be dropped from this source."""

        def work() -> Path:
            from batchlens.export.copy.plan import suggested_path

            return suggested_path(dataset, self.folder)

        self._reader.worker.submit(Slot.EXPORT, work, then, self._notices.error)

    def drop(self, dataset: Dataset, indices: Collection[int], path: Path) -> None:
        """Write the source without these samples. `dataset` need not be the one on screen."""

        def work() -> Dropped:
            from batchlens.export.copy.drop import write_without

            return write_without(dataset, indices, path)

        def done(result: Dropped) -> None:
            self.paths.append(path.absolute())
            text = f"Dropped {counted(result.dropped, 'sample')}."
            text += f" Wrote the other {result.kept:,} to {path.absolute()}"
            if result.warning:
                self._notices.warn(result.warning)
            self._notices.inform(text)

        self._notices.inform(f"Writing {path}…")
        failed = partial(self._notices.error, prefix="Not written. ", kind=ExportFailure)
        self._reader.worker.submit(Slot.EXPORT, work, done, failed)
