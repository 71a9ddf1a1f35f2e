from urllib.parse import urlsplit

from django.contrib.admindocs.views import simplify_regex
from django.urls import resolve

from benchmarks.page_times import ADDRESSES, UNTIMED
from tests.webapp.crawling import readable_routes
from tests.webapp.people import signed_in


class Ones(dict):
    def __missing__(self, name):
        return 1


def test_the_benchmark_times_every_route_that_reads(db):
    timed = {simplify_regex(resolve(urlsplit(address.format_map(Ones())).path).route) for _, address in ADDRESSES}

    assert {route for route in readable_routes(signed_in("admin"), but=timed) if not UNTIMED.search(route)} == set()
