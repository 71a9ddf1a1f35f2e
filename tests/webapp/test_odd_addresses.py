import pytest
from django.db import transaction

from tests.webapp.crawling import PARAMETER, ROUTES
from tests.webapp.people import signed_in

ODD = ("a%00b", "9" * 30, "%C2%B2")


@pytest.mark.sweep
def test_no_part_of_an_address_makes_the_server_fail(cluster):
    admin = signed_in("admin")
    admin.raise_request_exception = False
    # Each parameter in turn is odd, and those before it name the cluster.
    addresses = {
        PARAMETER.sub("alpha", route[: found.start()]) + PARAMETER.sub(odd, route[found.start() :])
        for route in ROUTES
        for found in PARAMETER.finditer(route)
        for odd in (ODD[1:2] if found[0].startswith("<int:") else ODD)
    }

    def status(method, address):
        with transaction.atomic():
            return admin.generic(method, address, "{}", "application/json").status_code

    calls = [(method, address) for address in sorted(addresses) for method in ("GET", "POST")]
    assert [call for call in calls if status(*call) >= 500] == []
