"""Refuses by name any filter or field that is not in a call's OpenAPI schema."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from django.urls import URLPattern
from django_filters import BooleanFilter
from rest_framework.exceptions import ValidationError
from rest_framework.filters import OrderingFilter
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.views import APIView

from attribution.masking import sanitize
from ingest.database_text import storable
from webapp.api.schema import SchemaGenerator

Schema = Mapping[str, Any]
Problems = Iterable[tuple[str, str]]
MAX_ERRORS = 20
MAX_NAME_LENGTH = 80
FLAGS = ("", "true", "false", "1", "0")
METHODS_WITH_BODY = ("post", "put", "patch")


class CallInput(NamedTuple):
    parameters: Sequence[str]
    fields: Schema | None  # None for the collectors' and the probe's messages, to which a later release may add
    sent_back: frozenset[str]  # read-only fields, which are accepted and ignored
    takes_files: bool


def with_strict_input(patterns: Iterable[Any]) -> list[URLPattern]:
    """The same routes, with views that check their input once the caller is known to be allowed in."""
    return [URLPattern(one.pattern, _strict_view(one), one.default_args, one.name) for one in patterns]


def _strict_view(route: URLPattern) -> Any:
    view: Any = route.callback

    class Strict(view.cls):  # type: ignore[misc]
        def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
            super().initial(request, *args, **kwargs)
            if (request.method or "") in self.allowed_methods:
                _check(request, self, route)

    Strict.__name__ = view.cls.__name__
    return Strict.as_view(*([view.actions] if hasattr(view, "actions") else []), **view.initkwargs)


def _check(request: Request, view: APIView, route: URLPattern) -> None:
    method = "get" if request.method == "HEAD" else (request.method or "").lower()
    if method == "options" or not (request.query_params or method in METHODS_WITH_BODY):
        return
    call = _calls_of(route).get(method, CallInput((), None, frozenset(), takes_files=False))
    _refuse(_in_query(request, view, call))
    if method not in METHODS_WITH_BODY or call.fields is None:
        return
    if call.takes_files and request.auth:
        # The view refuses what it can before it reads gigabytes. With a session, the CSRF check has read them.
        request.parsers = [_CheckedFiles(call)]
    else:
        _refuse(_in_body(request.data, call.fields, call.sent_back))


class _CheckedFiles(MultiPartParser):
    def __init__(self, call: CallInput) -> None:
        self._fields = call.fields or {}

    def parse(self, *args: Any, **kwargs: Any) -> Any:
        parsed = super().parse(*args, **kwargs)
        _refuse(_in_body(dict.fromkeys([*parsed.data, *parsed.files]), self._fields, frozenset()))
        return parsed


def _in_query(request: Request, view: APIView, call: CallInput) -> Problems:
    """DRF and django-filter pass over these mistakes, and answer as if nothing had been asked."""
    filters = getattr(getattr(view, "filterset_class", None), "base_filters", {})
    orders = getattr(view, "ordering_fields", ()) if OrderingFilter in getattr(view, "filter_backends", ()) else ()
    for name, values in request.query_params.lists():
        if name not in (*call.parameters, "format"):
            yield name, f"There is no such filter. {_takes(call.parameters)}"
        elif len(set(values)) > 1:
            yield name, "It is given several values, and takes one."
        elif isinstance(filters.get(name), BooleanFilter) and values[0].lower() not in FLAGS:
            yield name, "It is true or false."
        elif name == "ordering" and orders and values[0].removeprefix("-") not in ("", *orders):
            yield name, f"It is {' or '.join(f'{sign}{order}' for order in orders for sign in ('', '-'))}."


def _in_body(data: object, fields: Schema, sent_back: frozenset[str], within: str = "") -> Problems:
    if not isinstance(data, Mapping):
        return
    for name in data:
        if name not in fields and name not in (*sent_back, "csrfmiddlewaretoken"):
            yield within + name, f"There is no such field. {_takes(list(fields))}"
        elif fields.get(name):
            for item in data[name] if isinstance(data[name], list) else [data[name]]:
                yield from _in_body(item, fields[name], frozenset(), f"{within}{name}.")


def _takes(names: Sequence[str]) -> str:
    return f"This takes: {', '.join(names)}." if names else "This takes none."


def _refuse(problems: Problems) -> None:
    if found := list(dict(problems).items())[:MAX_ERRORS]:
        raise ValidationError({sanitize(storable(name))[:MAX_NAME_LENGTH]: [cause] for name, cause in found})


@cache
def _calls_of(route: URLPattern) -> dict[str, CallInput]:
    """The input of each method. One route's schema takes milliseconds to make, and the whole API's a second."""
    generator: Any = SchemaGenerator(patterns=[route])  # type: ignore[no-untyped-call]
    operations: Schema = next(iter(generator.parse(None, public=True).values()), {})
    components = generator.registry.build({}).get("schemas", {})
    return {method: _call(one, operations.get("get"), components) for method, one in operations.items()}


def _call(operation: Schema, reading: Schema | None, components: Schema) -> CallInput:
    parameters = [one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"]
    content = operation.get("requestBody", {}).get("content", {})
    name = next((_name_in(one["schema"]) for one in content.values()), "")
    if content and name not in components:
        return CallInput(parameters, None, frozenset(), takes_files=False)
    # The answer to an action such as `confirm` is another record, whose fields a client might think that it can set.
    own = [one for one in _answers(operation) if reading or name == f"{one}Request"]
    own += [one for one in _answers(reading) if not one.startswith("Paginated")] if reading else []
    sent_back = frozenset(field for one in own for field in _fields(one, components))
    return CallInput(parameters, _fields(name, components), sent_back, list(content) == [MultiPartParser.media_type])


def _answers(operation: Schema) -> Iterator[str]:
    for answer in operation["responses"].values():
        yield from (_name_in(body["schema"]) for body in answer.get("content", {}).values())


def _name_in(schema: Schema) -> str:
    """The name of the component that the schema, or the schema of its items, refers to."""
    return str(schema.get("items", schema).get("$ref", "")).rpartition("/")[2]


def _fields(name: str, components: Schema) -> Schema:
    """A component's fields, each with its nested fields if it has any."""
    properties = components.get(name, {}).get("properties", {})
    return {field: _fields(_name_in(schema), components) for field, schema in properties.items()}
