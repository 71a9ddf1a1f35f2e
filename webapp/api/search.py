"""What the calls that take `q` share: the search knows who reads, and the answer says how far back it read."""

from typing import Any

from django_filters.rest_framework import DjangoFilterBackend
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from webapp.accounts.permissions import principal_of
from webapp.api.policies import IdPagination


class SearchPagination(IdPagination):
    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        page = super().get_paginated_response_schema(schema)
        about = "`q` was not looked for in the texts of rows from before this. See `thorough`."
        page["properties"]["texts_from"] = {"type": ["string", "null"], "format": "date-time", "description": about}
        return page


class SearchBackend(DjangoFilterBackend):  # type: ignore[misc]
    """For a `SearchedList` whose `filterset_class` is a `SearchFilter`."""

    def get_filterset(self, request: Request, queryset: Any, view: Any) -> Any:
        view.search = view.filterset_class(request.query_params, queryset, limited=principal_of(request).is_limited)
        return view.search


class SearchedList(GenericAPIView[Any]):
    pagination_class = SearchPagination
    search: Any  # what knows `texts_from`, once the rows have been filtered

    def get_paginated_response(self, data: Any) -> Response:
        response = super().get_paginated_response(data)
        response.data["texts_from"] = self.search.texts_from
        return response
