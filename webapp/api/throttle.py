"""Stops a runaway client. Each web process counts for itself, so a request costs no query."""

import time
from typing import TYPE_CHECKING

from django.conf import settings
from django.core.cache import cache
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from webapp.accounts.models import Principal

if TYPE_CHECKING:
    from rest_framework.views import APIView


class RequestsPerMinute(BaseThrottle):
    """DRF's own throttles keep every request's time, which is slow at tens of thousands a minute."""

    def allow_request(self, request: Request, view: "APIView") -> bool:
        if not isinstance(request.user, Principal):
            return True  # it is refused anyway
        key = f"requests:{request.user.key}:{int(time.time() // 60)}"
        cache.add(key, 0, timeout=120)
        return bool(cache.incr(key) <= settings.REQUESTS_PER_MINUTE)

    def wait(self) -> float:
        return 60 - time.time() % 60
