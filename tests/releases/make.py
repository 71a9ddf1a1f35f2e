"""Writes the snapshot of this version, in a folder beside this file: `python -m tests.releases.make`."""

import json
import lzma
import os
import shutil
import socket
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest.mock import patch

import django
import time_machine

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# The database records where the site's rules were read, and a snapshot holds no path of the machine that made it.
RULE_FOLDER = "/etc/firstfault/rules"
# No backup holds the encryption key, so the snapshot keeps it beside the tokens, as a site keeps its copy.
ENCRYPTION_KEY, SECRET_KEY = "an invented key that protects only invented credentials", "an invented secret key"


def make(target, scratch):
    (target / "rules").mkdir(parents=True)
    shutil.copy(HERE / "site_rules.toml", target / "rules/site.toml")
    for name in [name for name in os.environ if name.startswith("FIRSTFAULT_")]:
        del os.environ[name]
    os.environ |= {"FIRSTFAULT_DATA_DIR": str(scratch / "data"), "FIRSTFAULT_RULES_DIR": RULE_FOLDER}
    os.environ["FIRSTFAULT_ENCRYPTION_KEY"] = ENCRYPTION_KEY
    (scratch / "data").mkdir()
    (scratch / "data/secret-key").write_text(SECRET_KEY)
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    django.setup()
    from django.apps import apps
    from django.db import connection
    from django.utils import timezone

    from attribution.ruleset import RuleFile
    from ingest.models import Stream
    from tests.releases import story, surface
    from tests.releases.answers import all_answers
    from tests.releases.instance import Instance

    schema = surface.openapi()
    rules = [RuleFile(f"{RULE_FOLDER}/site.toml", (HERE / "site_rules.toml").read_bytes(), built_in=False)]
    with (
        time_machine.travel(story.BEGINNING, tick=False) as clock,
        patch("ingest.rules.read_site_files", return_value=rules),
    ):
        site = Instance(clock, scratch)
        client = story.tell(site) | {"now": timezone.now().isoformat(), "encryption_key": ENCRYPTION_KEY}
        answers = all_answers(site.client().get, schema, Stream.objects.order_by("pk").values_list("pk", flat=True))
        connection.cursor().execute("VACUUM")
        site.run("backup", scratch / "backup.tar")
    backup = (scratch / "backup.tar").read_bytes()
    (target / "backup.tar.xz").write_bytes(lzma.compress(backup))
    documents = {
        "client": (client, 1),
        "answers": (answers, 1),
        "openapi": (schema, 3),
        "surface": (surface.surface(), 2),
    }
    for name, (document, depth) in documents.items():
        (target / f"{name}.json").write_text(_in_lines(document, depth) + "\n")
    written = backup + b"".join(path.read_bytes() for path in target.glob("*.json"))
    for name in (scratch, ROOT, sys.prefix, f"{socket.gethostname()}:"):
        at = written.find(str(name).encode())
        assert at < 0, f"The snapshot names this machine: {written[max(0, at - 100) : at + 100]}"
    own = [model for model in apps.get_models() if not model.__module__.startswith("django.")]
    return [model.__name__ for model in own if not model.objects.exists()]


def _in_lines(value, depth):
    """JSON with a line for each entry at that depth: far smaller than indented, and still fit for grep and diff."""
    if not (depth and value and isinstance(value, dict)):
        return json.dumps(value, separators=(",", ":"))
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {_in_lines(one, depth - 1)}" for key, one in value.items()) + "\n}"


def main():
    folder = HERE / tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    if folder.exists():
        raise SystemExit(f"{folder} exists. Raise the version, or delete the folder if it has not been released.")
    with tempfile.TemporaryDirectory() as scratch:
        empty = make(Path(scratch, "snapshot"), Path(scratch))
        shutil.move(Path(scratch, "snapshot"), folder)
    print(f"Wrote {folder}." + (f" The story leaves these tables empty: {', '.join(empty)}." if empty else ""))


if __name__ == "__main__":
    main()
