"""What became of an import: an upload as the REST API gives it, and as a person reads it."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from attribution.masking import printable
from ingest.storable import storable

# Past this many files, those that need no attention are only counted.
MOST_LISTED = 50


class FileFate(Struct, frozen=True):
    path: str
    fate: str
    kind: str = ""
    format: str = ""
    attached_to: str = ""
    reason: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def skipped(self) -> bool:
        return self.fate == "skipped"


class Receipt(Struct, frozen=True):
    id: int
    status: str
    error: str = ""
    files: tuple[FileFate, ...] = ()


def describe(files: Sequence[FileFate]) -> Iterator[str]:
    for file in sorted(files, key=lambda file: (file.skipped, file.path)):
        if file.skipped or file.warnings or len(files) <= MOST_LISTED:
            yield printable(f"{file.fate:<10}{storable(file.path)}: {file.reason or _taken_for(file)}")
            yield from (printable(f"{'':<10}warning: {warning}") for warning in file.warnings)
    fates = ", ".join(f"{count:,} {fate}" for fate, count in sorted(Counter(file.fate for file in files).items()))
    if files:
        yield f"{len(files):,} {'file' if len(files) == 1 else 'files'}: {fates}."


def _taken_for(file: FileFate) -> str:
    kind = file.kind if file.format in (file.kind, "text") else f"{file.kind} ({file.format})"
    return ", ".join(filter(None, [kind, file.attached_to]))
