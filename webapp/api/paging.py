"""Cursors on the id: DRF's would loop for ever on a column with many ties."""

import re
from typing import Any

from django.http import QueryDict
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from webapp.paging import page_of

_EDGE = re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?(e[-+][0-9]{2})?_[0-9]{1,18}")


class ById(CursorPagination):
    ordering = "id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def decode_cursor(self, request: Request) -> Any:
        cursor: Cursor | None = super().decode_cursor(request)
        if cursor and cursor.position is not None and not str(cursor.position).isdecimal():
            raise NotFound(self.invalid_cursor_message)
        return cursor


class LargestFirst(ById):
    """Keyed on a time or a number, and the id."""

    def __init__(self, field: str = "") -> None:
        self.field = field

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        side, _, edge = (cursor := request.query_params.get(self.cursor_query_param, "")).partition(":")
        query = QueryDict(mutable=True)
        query[side] = edge
        if cursor and (side not in ("before", "after") or not _EDGE.fullmatch(edge)):
            raise NotFound(self.invalid_cursor_message)
        self.address = request.build_absolute_uri()
        self.found = page_of(queryset, self.field, query, self.get_page_size(request) or self.page_size)
        return self.found.items

    def get_next_link(self) -> str | None:
        return self._link("before", self.found.older)

    def get_previous_link(self) -> str | None:
        return self._link("after", self.found.newer)

    def _link(self, side: str, edge: str | None) -> str | None:
        return edge and replace_query_param(self.address, self.cursor_query_param, f"{side}:{edge}")
