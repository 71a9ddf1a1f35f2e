"""The changes between two descriptions of an interface that would break a program written against the first."""

import re
from math import inf

LOWER_LIMITS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_LIMITS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
ANYTHING = {"null", "boolean", "integer", "number", "string", "array", "object"}


def api_breaks(old, new):
    """Between two OpenAPI documents. The names of their components do not matter."""
    calls = {(verb, _unnamed(path)): call for path, verbs in new["paths"].items() for verb, call in verbs.items()}
    for path, verbs in old["paths"].items():
        for verb, was in verbs.items():
            where = f"{verb.upper()} {path}"
            if (verb, _unnamed(path)) in calls:
                yield from _call_breaks(old, new, was, calls[verb, _unnamed(path)], where)
            else:
                yield f"{where}: is gone"


def surface_breaks(old, new):
    for side in ("inputs", "outputs"):
        for name, was in old[side].items():
            if now := new[side].get(name):
                yield from Comparison(was, now, is_input=side == "inputs").breaks(was, now, name)
            else:
                yield f"{name}: is gone"
    for kind, names in old["names"].items():
        yield from (f"{kind} {name}: is gone" for name in names if name not in new["names"][kind])


def _unnamed(path):
    return re.sub(r"\{\w+\}", "{}", path)


def _call_breaks(old, new, was, now, where):
    inputs, outputs = Comparison(old, new, is_input=True), Comparison(old, new, is_input=False)
    yield from inputs.breaks(_parameters(was), _parameters(now), f"{where} parameters")
    body, new_body = was.get("requestBody", {}), now.get("requestBody", {})
    if new_body.get("required") and not body.get("required"):
        yield f"{where} body: is now required"
    yield from _content_breaks(inputs, body, new_body, f"{where} body")
    for status, answer in was["responses"].items():
        if status in now["responses"]:
            yield from _content_breaks(outputs, answer, now["responses"][status], f"{where} {status}")
        else:
            yield f"{where} {status}: is gone"


def _parameters(call):
    given = [one for one in call.get("parameters", ()) if one["in"] != "path"]
    required = [one["name"] for one in given if one.get("required")]
    return {"type": "object", "properties": {one["name"]: one["schema"] for one in given}, "required": required}


def _content_breaks(comparison, was, now, where):
    for media_type, content in was.get("content", {}).items():
        if media_type in now.get("content", {}):
            yield from comparison.breaks(content["schema"], now["content"][media_type]["schema"], where)
        else:
            yield f"{where} {media_type}: is gone"


class Comparison:
    """Of JSON schemas. An input must take all that it took. An output must keep its fields, and their types."""

    def __init__(self, old_document, new_document, *, is_input):
        self._old_document, self._new_document, self._is_input = old_document, new_document, is_input

    def breaks(self, old, new, where, above=()):
        if (pair := (id(old), id(new))) in above:  # a type that holds itself
            return
        if self._is_input and "default" in old and new.get("default") != old["default"]:
            yield f"{where}: the default was {old['default']!r}"
        olds, news = _by_type(old, self._old_document), _by_type(new, self._new_document)
        offered, taken = (olds, news) if self._is_input else (news, olds)
        for kind in sorted(offered):
            other = kind if kind in taken or kind != "integer" else "number"
            if other not in taken:
                yield f"{where}: {'no longer takes' if self._is_input else 'may now be'} {kind}"
            else:
                was, now = (olds[kind], news[other]) if self._is_input else (olds[other], news[kind])
                yield from self._values(was, now, where)
                yield from self._parts(was, now, where, (*above, pair))

    def _values(self, old, new, where):
        if "enum" in old and "enum" in new:
            yield from (f"{where}: {value!r} is gone" for value in old["enum"] if value not in new["enum"])
        if not self._is_input:
            if "format" in old and new.get("format") != old["format"] and not old["format"].startswith("int"):
                yield f"{where}: is no longer a {old['format']}"
            return
        tighter = [name for name in LOWER_LIMITS if new.get(name, -inf) > old.get(name, -inf)]
        tighter += [name for name in UPPER_LIMITS if new.get(name, inf) < old.get(name, inf)]
        tighter += ["enum"] * ("enum" in new and "enum" not in old)
        tighter += ["pattern"] * ("pattern" in new and new["pattern"] != old.get("pattern"))
        yield from (f"{where}: has a new {name}" for name in tighter)

    def _parts(self, old, new, where, above):
        fields = new.get("properties", {})
        for name, field in old.get("properties", {}).items():
            if name in fields:
                yield from self.breaks(field, fields[name], f"{where} .{name}", above)
            else:
                yield f"{where} .{name}: is gone"
        was, now = set(old.get("required", ())), set(new.get("required", ()))
        for name in sorted(now - was if self._is_input else (was - now) & fields.keys()):
            yield f"{where} .{name}: {'is now required' if self._is_input else 'may now be missing'}"
        for key in ("items", "additionalProperties"):
            if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
                yield from self.breaks(old[key], new[key], f"{where}[]", above)
        for place, pair in enumerate(zip(old.get("prefixItems", ()), new.get("prefixItems", ()), strict=False)):
            yield from self.breaks(*pair, f"{where}[{place}]", above)


def _by_type(schema, document):
    """What it says of each type of value that it allows, with references and alternatives undone."""
    if "$ref" in schema:
        target = document
        for step in schema["$ref"].split("/")[1:]:
            target = target[step]
        return _by_type(target, document)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        found = {}
        for choice in choices:
            for kind, one in _by_type(choice, document).items():
                listed = "enum" in one and "enum" in found.get(kind, {})
                found[kind] = one | {"enum": found[kind]["enum"] + one["enum"]} if listed else found.get(kind, one)
        return found
    kinds = schema.get("type") or ({_type_of(value) for value in schema["enum"]} if "enum" in schema else ANYTHING)
    return dict.fromkeys([kinds] if isinstance(kinds, str) else kinds, schema)


def _type_of(value):
    return {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}[type(value)]
