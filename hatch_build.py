"""Puts the wheels of the agent and the probe among the static files, from where the set-up page installs them."""

import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder


class PackagesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if version == "editable":
            return  # they would fall behind the checkout, so the page names its folders instead
        for folder in ("agent", "probe"):
            builder = WheelBuilder(str(Path(self.root, folder)))
            for wheel in builder.build(directory=self._scratch.name, versions=["standard"]):
                build_data["force_include"][wheel] = f"webapp/_assets/static/packages/{Path(wheel).name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
