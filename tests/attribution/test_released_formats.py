"""What is stored, and what sites write, must stay readable: later versions may only add fields that have defaults.

After adding one, renew the list: python -m tests.attribution.test_released_formats
"""

from pathlib import Path

import msgspec
from msgspec import inspect

from attribution.attempt import AttemptRecord
from attribution.diagnosis import DiagnosisResult
from attribution.evidence import Scan
from attribution.rule_schema import MetricRule, Rule, Symptom

RELEASED = Path(__file__).with_name("released_formats.txt")
REQUIRED = "is required"


def facts(path, kind):
    """All that a stored value depends on. An array's fields go by position, and a default may have been left out."""
    match kind:
        case inspect.StructType():
            yield f"{path} holds fields"
            for position, field in enumerate(kind.fields):
                inner = f"{path}.{f'{position}:' if kind.array_like else ''}{field.encode_name}"
                if field.required:
                    yield f"{inner} {REQUIRED}"
                elif field.default not in (msgspec.NODEFAULT, None, "", ()):
                    yield f"{inner} defaults to {msgspec.json.encode(field.default).decode()}"
                yield from facts(inner, field.type)
        case inspect.UnionType():
            yield from (fact for one in kind.types for fact in facts(path, one))
        case inspect.CollectionType():
            yield from facts(f"{path}[]", kind.item_type)
        case inspect.DictType():
            yield from facts(f"{path}{{}}", kind.value_type)
        case inspect.EnumType():
            yield from (f"{path} may be {member.value!r}" for member in kind.cls)
        case inspect.LiteralType():
            yield from (f"{path} may be {value!r}" for value in kind.values)
        case _:
            yield f"{path} takes {type(kind).__name__.removesuffix('Type')}"


def current():
    formats = {
        "Scan": Scan,
        "Diagnosis": DiagnosisResult,
        "Attempt": AttemptRecord,
        "Symptom": Symptom,
        "Rule": Rule,
        "MetricRule": MetricRule,
    }
    return [fact for name, struct in formats.items() for fact in facts(name, inspect.type_info(struct))]


def test_no_field_or_value_is_removed_renamed_or_moved():
    lost = set(RELEASED.read_text().splitlines()) - set(current())

    assert not {fact for fact in lost if not fact.endswith(REQUIRED)}


def test_a_field_that_is_added_has_a_default():
    released = set(RELEASED.read_text().splitlines())
    demands = [fact for fact in current() if fact.endswith(REQUIRED) and fact not in released]

    assert not [fact for fact in demands if f"{fact.rpartition('.')[0]} holds fields" in released]


if __name__ == "__main__":
    RELEASED.write_text("".join(f"{fact}\n" for fact in current()))
