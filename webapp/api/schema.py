"""What drf-spectacular cannot work out for the OpenAPI schema."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from attribution.diagnosis import Diagnosis

REFERENCE = "#/components/schemas/{name}"
# By the prefix of their names in the schema. A feed has a Log and a Report, and so has the API.
_STRUCTS: dict[str, list[type[msgspec.Struct]]] = {"": [], "Feed": []}


def schema_of(struct: type[msgspec.Struct], prefix: str = "") -> dict[str, Any]:
    """For a call that answers with a struct as it is."""
    _STRUCTS[prefix].append(struct)
    return {"$ref": REFERENCE.format(name=prefix + struct.__name__)}


def feed_schema_of(struct: type[msgspec.Struct]) -> dict[str, Any]:
    return schema_of(struct, "Feed")


@extend_schema_field(schema_of(Diagnosis))
class DiagnosisField(serializers.JSONField):
    pass


def add_diagnosis(result: dict[str, Any], **_: object) -> dict[str, Any]:
    """Made from the engine's own types, so that the two cannot differ."""
    schemas = result["components"]["schemas"]
    for prefix, structs in _STRUCTS.items():
        reference = REFERENCE.format(name=prefix + "{name}")
        _references, components = msgspec.json.schema_components(structs, ref_template=reference)
        for name, schema in msgspec.to_builtins(components).items():
            if schemas.setdefault(prefix + name, schema) != schema:
                raise ValueError(f"Two types are named {prefix + name}, and the schema can hold only one.")
    return result


def mend_nullable_links(result: dict[str, Any], **_: object) -> dict[str, Any]:
    """DRF marks a page's `next` and `previous` as `nullable`, which OpenAPI 3.1 ignores."""
    lists = (calls.get("get", {}).get("responses", {}).get("200", {}) for calls in result["paths"].values())
    inline = (body.get("schema", {}) for answer in lists for body in answer.get("content", {}).values())
    for schema in (*result["components"]["schemas"].values(), *inline):
        for field in schema.get("properties", {}).values():
            if field.pop("nullable", False):
                field["type"] = [field["type"], "null"]
    return result
