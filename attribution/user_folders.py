"""A user's own folders, by the XDG convention. platformdirs would add a megabyte to firstfault-agent."""

import os
from pathlib import Path


def user_folder(variable: str, default: str) -> Path:
    base = os.environ.get(variable, "").strip() or os.path.expanduser(default)  # noqa: PTH111 (Path's may raise)
    return Path(base, "firstfault")
