"""For calls that choose their own format. Their refusals are JSON all the same."""

from typing import Any

from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.renderers import JSONRenderer


class AnyFormat(DefaultContentNegotiation):
    """DRF would refuse a `format` or an Accept header that it has no renderer for."""

    def select_renderer(self, *_: Any, **__: Any) -> tuple[JSONRenderer, str]:
        return JSONRenderer(), JSONRenderer.media_type
