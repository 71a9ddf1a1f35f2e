"""The names under which `diagnose` and `import` know what they are given."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

STDIN = Path("-")


def named(paths: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """A file's name, or the prefix of those in a folder. They are relative, unless two could then be the same."""
    paths = list(dict.fromkeys(paths))
    base_names = Counter(path.name for path in paths)
    folders = {path for path in paths if path != STDIN and os.path.isdir(path)}  # noqa: PTH112 (Path.is_dir may raise)
    for path in paths:
        if path == STDIN:
            yield path, "stdin"
        elif path in folders:
            yield path, f"{path.as_posix()}/" if len(folders) > 1 else ""
        else:
            yield path, path.as_posix() if base_names[path.name] > 1 else path.name
