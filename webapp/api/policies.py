"""DRF's policy classes: pagination, throttling and content negotiation."""

import re
import time
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.core.cache import cache
from django.http import QueryDict
from rest_framework.exceptions import NotFound
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle
from rest_framework.utils.urls import replace_query_param

from webapp.accounts.models import Principal
from webapp.pagination import KeysetPage, page_of

_CURSOR_KEY = re.compile(r"-?[0-9]{1,20}(\.[0-9]+)?(e[-+][0-9]{2})?_[0-9]{1,18}")

if TYPE_CHECKING:
    from rest_framework.views import APIView


class IdPagination(CursorPagination):
    # The cursor is on the id, because DRF's cursor would loop for ever on a column with many ties.
    ordering = "id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def decode_cursor(self, request: Request) -> Any:
        cursor: Cursor | None = super().decode_cursor(request)
        if cursor and cursor.position is not None and not str(cursor.position).isdecimal():
            raise NotFound(self.invalid_cursor_message)
        return cursor


class DescendingPagination(IdPagination):
    """Newest or largest first. The cursor is on a time or a number, and the id."""

    def __init__(self, field: str = "") -> None:
        self.field = field

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        side, _, edge = (cursor := request.query_params.get(self.cursor_query_param, "")).partition(":")
        query = QueryDict(mutable=True)
        query[side] = edge
        if cursor and (side not in ("before", "after") or not _CURSOR_KEY.fullmatch(edge)):
            raise NotFound(self.invalid_cursor_message)
        self.address = request.build_absolute_uri()
        self.found = self.page_in(queryset, query, self.get_page_size(request) or self.page_size)
        return self.found.items

    def page_in(self, rows: Any, query: QueryDict, size: int) -> KeysetPage[Any]:
        return page_of(rows, self.field, query, size)

    def get_next_link(self) -> str | None:
        return self._link("before", self.found.older)

    def get_previous_link(self) -> str | None:
        return self._link("after", self.found.newer)

    def _link(self, side: str, edge: str | None) -> str | None:
        return edge and replace_query_param(self.address, self.cursor_query_param, f"{side}:{edge}")


class RequestsPerMinute(BaseThrottle):
    """Stops a runaway client. Each web process counts for itself, so a request costs no query.

    DRF's own throttles keep every request's time, which is slow at tens of thousands a minute.
    """

    def allow_request(self, request: Request, view: "APIView") -> bool:
        if not isinstance(request.user, Principal):
            return True  # the permission check refuses a stranger
        key = f"requests:{request.user.key}:{int(time.time() // 60)}"
        cache.add(key, 0, timeout=120)
        return bool(cache.incr(key) <= settings.REQUESTS_PER_MINUTE)

    def wait(self) -> float:
        return 60 - time.time() % 60


class AnyFormat(DefaultContentNegotiation):
    """For calls that choose their own format, which DRF would refuse for want of a renderer. Errors stay JSON."""

    def select_renderer(self, *_: Any, **__: Any) -> tuple[JSONRenderer, str]:
        return JSONRenderer(), JSONRenderer.media_type
