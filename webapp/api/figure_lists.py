"""The calls that list the rows behind the figures, each with its total."""

from typing import Any

from django.http import QueryDict
from django.urls import URLPattern, path
from drf_spectacular.utils import OpenApiParameter, extend_schema
from msgspec import Struct, defstruct
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from webapp.accounts.permissions import CanRead, CanReadFleet, principal_of
from webapp.api.policies import DescendingPagination
from webapp.api.reliability import PLACE, SCOPE, SUB_DOMAIN, WINDOW
from webapp.api.requests import requested_cluster
from webapp.api.schema import schema_of
from webapp.figures.formats import as_data
from webapp.figures.lists import LISTS, FigureList
from webapp.figures.parameters import FigureParameters
from webapp.pagination import KeysetPage, page_of_list

PAGING = [
    OpenApiParameter("cursor", description="It comes with `next` and `previous`."),
    OpenApiParameter("limit", int, description="The rows in a page: 100 by default, and at most 1,000."),
]
# `incidents/` is the review queue's call.
ADDRESSES = {"incidents": "reliability/incidents/"}


class RowListPagination(DescendingPagination):
    def page_in(self, rows: Any, query: QueryDict, size: int) -> KeysetPage[Any]:
        return page_of_list(rows, query, size)


def _parameters(listing: FigureList) -> list[OpenApiParameter]:
    parameters = [*WINDOW, SUB_DOMAIN, *PAGING]
    parameters += {"nodes": PLACE, "jobs": SCOPE}.get(listing.about, [*SCOPE, *PLACE])
    if listing.kinds:
        default = next(iter(listing.kinds)) or None
        parameters.append(OpenApiParameter("kind", enum=list(filter(None, listing.kinds)), default=default))
    return [*parameters, *([OpenApiParameter("cause")] if listing.has_causes else [])]


def _page_type(listing: FigureList) -> type[Struct]:
    results: Any = list
    fields = [
        ("next", str | None),
        ("previous", str | None),
        ("results", results[listing.row]),
        ("total", listing.total),
    ]
    return defstruct(f"{listing.name.capitalize()}Page", fields)


def _route(listing: FigureList) -> URLPattern:
    class FigureListView(APIView):
        permission_classes = [CanReadFleet if listing.about == "nodes" else CanRead]

        @extend_schema(
            operation_id=f"reliability_{listing.name}_list",
            description=f"{listing.meaning} `total` is of all pages.",
            parameters=_parameters(listing),
            responses={200: schema_of(_page_type(listing))},
        )
        def get(self, request: Request) -> Response:
            asked, pages = FigureParameters(request.query_params, principal_of(request)), RowListPagination()
            query = asked.metrics_query(requested_cluster(asked.cluster_name))
            rows = listing.rows_of(query, listing.filters_in(request.query_params))
            results = list(map(as_data, pages.paginate_queryset(rows, request)))
            links = {"next": pages.get_next_link(), "previous": pages.get_previous_link()}
            return Response({**links, "results": results, "total": as_data(rows.total)})

    return path(ADDRESSES.get(listing.name, f"{listing.name}/"), FigureListView.as_view())


urlpatterns = list(map(_route, LISTS))
