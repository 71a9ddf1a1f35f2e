"""The OpenAPI schema: its generator, and what drf-spectacular cannot work out by itself."""

import re
from functools import cache
from threading import Lock
from typing import Any

import msgspec
from django.core.exceptions import ImproperlyConfigured
from drf_spectacular import generators
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from attribution.diagnosis import DiagnosisResult
from reliability.filters import IdFilter

REFERENCE = "#/components/schemas/{name}"
_STRUCTS: dict[str, type[msgspec.Struct]] = {}
# All components share one set of names. For each struct, the parts of it that are called something else there.
_RENAMED = {
    "Heartbeats": {"Phase": "ProbePhase"},
}
# Client generators name their classes after components, so a type that is renamed keeps its published name.
_PUBLISHED_NAMES = {"DiagnosisResult": "Diagnosis", "EvidenceRole": "Role"}

_ONE_AT_A_TIME = Lock()

extend_schema_field(int)(IdFilter)


def schema_of(struct: type[msgspec.Struct]) -> dict[str, Any]:
    """For a call that takes or gives a struct as it is."""
    _STRUCTS[struct.__name__] = struct
    return {"$ref": REFERENCE.format(name=_PUBLISHED_NAMES.get(struct.__name__, struct.__name__))}


@extend_schema_field(schema_of(DiagnosisResult))
class DiagnosisField(serializers.JSONField):
    pass


def add_structs(result: dict[str, Any], **_: object) -> dict[str, Any]:
    """The components are made from the structs themselves, so that the schema cannot differ from the answers."""
    for struct in sorted(_STRUCTS):
        for name, component in _components_of(_STRUCTS[struct]).items():
            if "." in name or result["components"]["schemas"].setdefault(name, component) != component:
                raise ImproperlyConfigured(f"Two types in the API are called {name}. Rename the one in {struct}.")
    return result


def _components_of(struct: type[msgspec.Struct]) -> dict[str, Any]:
    text = msgspec.json.encode(msgspec.json.schema_components([struct], ref_template=REFERENCE)[1]).decode()
    for own, public in (_RENAMED.get(struct.__name__, {}) | _PUBLISHED_NAMES).items():
        text = re.sub(rf'(?<=["/]){own}(?=")', public, text)
    return msgspec.json.decode(text, type=dict[str, Any])


def fix_nullable_links(result: dict[str, Any], **_: object) -> dict[str, Any]:
    """DRF marks a page's `next` and `previous` as `nullable`, which OpenAPI 3.1 ignores."""
    lists = (calls.get("get", {}).get("responses", {}).get("200", {}) for calls in result["paths"].values())
    inline = (body.get("schema", {}) for answer in lists for body in answer.get("content", {}).values())
    for schema in (*result["components"]["schemas"].values(), *inline):
        for field in schema.get("properties", {}).values():
            if field.pop("nullable", False):
                field["type"] = [field["type"], "null"]
    return result


class SchemaGenerator(generators.SchemaGenerator):
    def get_schema(self, request: Any = None, public: bool = False) -> Any:
        return _served_schema() if request else super().get_schema(request, public)  # type: ignore[no-untyped-call]

    def parse(self, input_request: Any, public: bool) -> Any:
        # drf-spectacular loads its extensions on first use, and two threads that do so at once crash.
        with _ONE_AT_A_TIME:
            return super().parse(input_request, public)  # type: ignore[no-untyped-call]


@cache
def _served_schema() -> Any:
    """The schema takes a second to make, and is the same for every caller."""
    return SchemaGenerator().get_schema(public=True)  # type: ignore[no-untyped-call]
