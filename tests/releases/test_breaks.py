"""The checks themselves, on small examples."""

import pytest

from tests.releases.answers import differences
from tests.releases.breaks import api_breaks, surface_breaks

TEXT, WHOLE, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
MAYBE_TEXT = {"anyOf": [TEXT, {"type": "null"}]}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def api(takes=TEXT, gives=TEXT, query=(), path="/jobs/{id}/", status="200", media="application/json", name="Job"):
    call = {
        "parameters": [{"in": "query", "schema": TEXT} | one for one in query],
        "requestBody": {"content": {media: {"schema": takes}}},
        "responses": {status: {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}}},
    }
    return {"paths": {path: {"post": call}}, "components": {"schemas": {name: gives}}}


def breaks(old, new):
    return [line.removeprefix("POST /jobs/{id}/") for line in api_breaks(api(**old), api(**new))]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (fields(a=TEXT), fields(), " .a: is gone"),
        (fields(a=TEXT), fields("a", a=TEXT), " .a: is now required"),
        (fields(), fields("b", b=TEXT), " .b: is now required"),
        (TEXT, WHOLE, ": no longer takes string"),
        (NUMBER, WHOLE, ": no longer takes number"),
        (MAYBE_TEXT, TEXT, ": no longer takes null"),
        ({"enum": ["a", "b"]}, {"enum": ["a"]}, ": 'b' is gone"),
        ({"oneOf": [{"enum": ["a"]}, {"enum": [""]}]}, {"enum": ["a"]}, ": '' is gone"),
        (TEXT, TEXT | {"enum": ["a"]}, ": has a new enum"),
        (TEXT | {"maxLength": 9}, TEXT | {"maxLength": 8}, ": has a new maxLength"),
        (WHOLE, WHOLE | {"minimum": 0}, ": has a new minimum"),
        (WHOLE | {"default": 1}, WHOLE | {"default": 2}, ": the default was 1"),
        ({"type": "array", "items": TEXT}, {"type": "array", "items": WHOLE}, "[]: no longer takes string"),
    ],
)
def test_an_input_that_takes_less_is_a_break(old, new, said):
    assert breaks({"takes": old}, {"takes": new}) == [f" body{said}"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (fields(a=fields(b=TEXT)), fields(a=fields()), " .a .b: is gone"),
        (fields("a", a=TEXT), fields(a=TEXT), " .a: may now be missing"),
        (TEXT, MAYBE_TEXT, ": may now be null"),
        (TEXT, {"type": ["string", "null"]}, ": may now be null"),
        (WHOLE, NUMBER, ": may now be number"),
        (TEXT | {"format": "date-time"}, TEXT, ": is no longer a date-time"),
        ({"enum": ["open"]}, {"enum": ["opened"]}, ": 'open' is gone"),
    ],
)
def test_an_answer_that_loses_or_changes_a_field_is_a_break(old, new, said):
    assert breaks({"gives": old}, {"gives": new}) == [f" 200{said}"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ({}, {"path": "/attempts/{id}/"}, ": is gone"),
        ({}, {"status": "201"}, " 200: is gone"),
        ({}, {"media": "text/csv"}, " body application/json: is gone"),
        ({"query": [{"name": "q"}]}, {}, " parameters .q: is gone"),
        ({}, {"query": [{"name": "q", "required": True}]}, " parameters .q: is now required"),
    ],
)
def test_a_call_that_is_made_differently_is_a_break(old, new, said):
    assert breaks(old, new) == [said]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"query": [{"name": "q"}], "path": "/jobs/{pk}/", "name": "Attempt"}),
        ({"takes": fields("a", a=WHOLE)}, {"takes": fields(a=NUMBER, b=TEXT)}),
        ({"takes": {"enum": ["a"], "maxLength": 1}}, {"takes": MAYBE_TEXT}),
        ({"gives": fields(a=MAYBE_TEXT, b=NUMBER)}, {"gives": fields("a", "c", a=TEXT, b=WHOLE, c=TEXT)}),
        ({"gives": {"enum": ["a"]}}, {"gives": {"enum": ["a", "b"]}}),
    ],
)
def test_additions_are_allowed(old, new):
    assert breaks(old, new) == []


def test_a_type_that_holds_itself_is_compared_to_its_end():
    itself = {"$ref": "#/components/schemas/Job"}

    found = breaks({"gives": fields(next=itself, a=TEXT)}, {"gives": fields(next=itself)})

    assert " 200 .a: is gone" in found


def test_commands_flags_and_the_names_of_symptoms_stay():
    old = {"inputs": {"prune": fields(days=WHOLE), "serve": fields()}, "outputs": {}, "names": {"symptom": ["xid.79"]}}
    new = {"inputs": {"prune": fields(age=WHOLE), "more": fields()}, "outputs": {}, "names": {"symptom": ["xid.80"]}}

    assert list(surface_breaks(old, new)) == ["prune .days: is gone", "serve: is gone", "symptom xid.79: is gone"]


def test_a_stored_answer_may_only_gain_fields():
    old = {"id": 1, "rows": [{"text": "a"}], "hours": 0.3}

    assert list(differences(old, old | {"rows": [{"text": "a", "new": 1}], "hours": 0.1 + 0.2}, "x")) == []
    assert list(differences(old, {"rows": [], "hours": 0.4}, "x")) == [
        "x .id: is gone",
        "x .rows: was [{'text': 'a'}], is []",
        "x .hours: was 0.3, is 0.4",
    ]
