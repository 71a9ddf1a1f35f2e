"""What programs rely on beside the REST API. Each input is a JSON schema, so that one check serves for all."""

import ast
import re
from pathlib import Path

import click
import msgspec
from drf_spectacular.generators import SchemaGenerator

from attribution.diagnosis import DiagnosisResult
from attribution.rule_schema import MetricRule, Rule, Symptom
from attribution.ruleset import load_rules
from ingest.readers.files import SkippedFile
from webapp.cli.main import main

ROOT = Path(__file__).parents[2]
PACKAGES = ("attribution", "ingest", "reliability", "webapp", "probe/firstfault_probe")


class Diagnoses(msgspec.Struct):
    """What `diagnose --format json` prints."""

    attempts: list[DiagnosisResult]
    skipped: list[SkippedFile]
    warnings: list[str]


def openapi():
    return _as_json(SchemaGenerator().get_schema(public=True))


def surface():
    rules = load_rules()
    inputs = dict(_commands(main, "firstfault")) | dict(_probe_calls()) | {"settings": _object(settings(), ())}
    tables = {"[[symptom]]": Symptom, "[[rule]]": Rule, "[[metric]]": MetricRule}
    inputs |= {name: msgspec.json.schema(table) for name, table in tables.items()}
    names = {"symptoms": sorted(rules.symptoms), "rules": sorted(rule.id for rule in (*rules.rules, *rules.metrics))}
    return _as_json({"inputs": inputs, "outputs": {"diagnose": msgspec.json.schema(Diagnoses)}, "names": names})


def settings():
    """The variables that the source reads."""
    source = "\n".join(path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    found = {name: {} for name in re.findall(r'"(FIRSTFAULT_[A-Z_]+)"', source)}
    read = re.findall(r'(?:env\.(\w+)|_url)\("([A-Z_]+)"', (ROOT / "webapp/settings.py").read_text())
    types = {"int": "integer", "float": "number", "bool": "boolean", "list": "array"}
    return dict(
        sorted((found | {f"FIRSTFAULT_{name}": {"type": types.get(of, "string")} for of, name in read}).items())
    )


def _commands(command, name):
    if command.hidden:  # only other commands start it
        return
    context = click.Context(command)
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            yield from _commands(command.get_command(context, word), f"{name} {word}")
        return
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    named = {f"argument {place}": one for place, one in enumerate(arguments, 1)}
    named |= {flag: one for one in command.params if one not in arguments for flag in (*one.opts, *one.secondary_opts)}
    required = [flag for flag, one in named.items() if one.required]
    yield name, _object({flag: _parameter(one) for flag, one in named.items()}, required)


def _parameter(parameter):
    facts = parameter.to_info_dict()
    kind, default = facts["type"], facts["default"]
    schema = {"type": {"Int": "integer", "Flo": "number", "Boo": "boolean"}.get(kind["param_type"][:3], "string")}
    limits = {"enum": kind.get("choices"), "minimum": kind.get("min"), "maximum": kind.get("max"), "default": default}
    schema |= {name: value for name, value in limits.items() if value is not None}
    # One value may become several, and never the other way.
    return (
        {"anyOf": [schema, {"type": "array", "items": schema}]} if facts["multiple"] or facts["nargs"] < 0 else schema
    )


def _probe_calls():
    """From the source, since importing it needs PyTorch."""
    module = ast.parse((ROOT / "probe/firstfault_probe/probe.py").read_text())
    (probe,) = (node for node in module.body if getattr(node, "name", "") == "Probe")
    for method in probe.body:
        if isinstance(method, ast.FunctionDef) and re.fullmatch(r"__init__|[a-z]\w*", method.name):
            placed, keywords = method.args.args[1:], method.args.kwonlyargs
            defaults = [None] * (len(placed) - len(method.args.defaults)) + method.args.defaults
            pairs = zip((*placed, *keywords), (*defaults, *method.args.kw_defaults), strict=True)
            fields = {one.arg: {"default": ast.unparse(default)} if default else {} for one, default in pairs}
            required = [name for name, field in fields.items() if not field]
            fields |= {f"argument {place}": {"enum": [one.arg]} for place, one in enumerate(placed, 1)}
            yield f"Probe.{method.name}", _object(fields, required)


def _object(properties, required):
    return {"type": "object", "properties": properties, "required": required}


def _as_json(document):
    return msgspec.json.decode(msgspec.json.encode(document, enc_hook=str))
