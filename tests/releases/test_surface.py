"""A program that was written against a release works with this version."""

import json
import re
import tomllib

import pytest

from tests.releases import surface
from tests.releases.breaks import api_breaks, surface_breaks
from tests.releases.conftest import RELEASES


@pytest.fixture(scope="module")
def today():
    return surface.surface()


def test_the_rest_api_keeps_to_its_schema(release):
    assert list(api_breaks(json.loads((release / "openapi.json").read_text()), surface.openapi())) == []


def test_commands_settings_rules_and_the_probe_take_what_they_took(release, today):
    assert list(surface_breaks(json.loads((release / "surface.json").read_text()), today)) == []


def test_no_built_in_id_could_be_a_sites(today):
    assert [name for names in today["names"].values() for name in names if name.startswith("site")] == []


def test_this_version_has_a_snapshot():
    version = tomllib.loads((surface.ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert version in [folder.name for folder in RELEASES], "Run `python -m tests.releases.make`."


def test_the_docs_list_every_command_flag_and_setting(today):
    page = (surface.ROOT / "docs/compatibility.md").read_text()
    commands = {name: one["properties"] for name, one in today["inputs"].items() if name.startswith("firstfault ")}
    rows = {name: " ".join(re.findall(rf"^\|[^|]*`{name[11:]}\b.*", page, re.MULTILINE)) for name in commands}
    shared = re.search(r"Every collector also takes .*?\.\s", page, re.DOTALL)[0]

    unlisted = [name for name, row in rows.items() if not row]
    for name, flags in commands.items():
        listed = re.findall(r"--[\w-]+", rows[name] + shared * name.startswith("firstfault collect"))
        unlisted += [f"{name} {flag}" for flag in flags if flag.startswith("-") and flag not in listed]
    unlisted += [name for name in surface.settings() if f"`{name.removeprefix('FIRSTFAULT_')}`" not in page]
    assert unlisted == []
