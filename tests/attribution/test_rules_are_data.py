import ast
from pathlib import Path

from tests.attribution.job import built_in_rules

ROOT = Path(__file__).parents[2]
# The kinds of the probe's alarms are stored under these names, and the rules find them as `finding`.
STORED_NAMES = ROOT / "attribution/ranks/traces.py"


def test_no_source_file_names_a_symptom():
    packages = ("attribution", "ingest", "reliability", "webapp")
    files = [file for name in packages for file in (ROOT / name).rglob("*.py") if "migrations" not in file.parts]
    named = [
        (file.name, node.value)
        for file in files
        if file != STORED_NAMES
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and node.value in built_in_rules().symptoms
    ]

    assert files
    assert named == []
