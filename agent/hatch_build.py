"""Puts the modules that the agent's commands import into firstfault_agent/source/, straight from the checkout.

There they share no file with the package firstfault, so installing or removing one leaves the other's code whole.
"""

import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grimp
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = Path("firstfault_agent", "source")
NOT_IMPORTED = ("attribution/rules", "ingest/checks/computation.py")  # PyTorch's own Python runs the computation
SHARED = ("systemd", "slurm")  # from deploy/, for machines that have no checkout


class SourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        is_unpacked = (self.root / SOURCE).exists()  # a source distribution has the files already
        checkout = self.root / SOURCE if is_unpacked else Path(self.root).parent
        for name in SHARED:
            if self.target_name == "wheel":
                build_data["shared_data"][str(checkout / "deploy" / name)] = f"share/firstfault/{name}"
            elif not is_unpacked:
                build_data["force_include"][str(checkout / "deploy" / name)] = str(SOURCE / "deploy" / name)
        if is_unpacked:
            return
        sys.path.insert(0, str(checkout))
        from attribution.masking import BUILT_TOKEN_PATTERN, build_token_pattern

        pattern = Path(self._scratch.name, BUILT_TOKEN_PATTERN.name)
        pattern.write_text(build_token_pattern())
        places = {file: file for file in (*agent_files(checkout), *(checkout / name for name in NOT_IMPORTED))}
        places[pattern] = BUILT_TOKEN_PATTERN
        for file, place in places.items():
            build_data["force_include"][str(file)] = str(SOURCE / place.relative_to(checkout))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def agent_files(checkout: Path) -> Iterator[Path]:
    """The modules that import-linter's contract `agent` keeps light, with the packages that hold them."""
    linter = tomllib.loads((checkout / "pyproject.toml").read_text())["tool"]["importlinter"]
    (contract,) = (one for one in linter["contracts"] if one.get("id") == "agent")
    graph = grimp.build_graph(*linter["root_packages"], include_external_packages=True, cache_dir=None)
    for line in contract["ignored_imports"]:
        importer, imported = line.split(" -> ")
        graph.remove_import(importer=importer, imported=imported)
    commands = contract["source_modules"]
    modules = [name.split(".") for name in set(commands).union(*map(graph.find_upstream_modules, commands))]
    own = (parts for parts in modules if parts[0] in linter["root_packages"])
    for path in sorted({checkout.joinpath(*parts[:end]) for parts in own for end in range(1, len(parts) + 1)}):
        yield path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
