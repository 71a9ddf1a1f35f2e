"""Visits all that a client can read. It starts from the routes themselves, so a new page or call is covered."""

import html
import io
import re
import zipfile
from collections import Counter, defaultdict, deque
from functools import cache
from html.parser import HTMLParser
from typing import NamedTuple
from urllib.parse import parse_qsl, urljoin, urlsplit

from django.contrib.admindocs.views import extract_views_from_urlpatterns, simplify_regex
from django.urls import get_resolver, resolve

ROUTES = sorted({simplify_regex(path) for _, path, *_ in extract_views_from_urlpatterns(get_resolver().url_patterns)})
PARAMETER = re.compile(r"<[^>]*>")
LINK = re.compile(r"""\s(?:href|src|hx-get)=(["'])(.*?)\1""", re.DOTALL)
SKIPPED = ("/static/", "/charts/", "/api/v1/schema/")  # long, and the same for every site
FORMATS = ("csv", "markdown", "jira")
MOST_ALIKE = 6


class Visit(NamedTuple):
    address: str
    route: str
    status: int
    kind: str  # the media type
    text: str  # of an archive, its members' names and contents
    headers: str


class Markup(HTMLParser):
    """A page's tags, and the text of its scripts."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.scripts, self._in_script = [], [], False
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        self._in_script = tag == "script"

    def handle_endtag(self, tag):
        self._in_script = False

    def handle_data(self, data):
        if self._in_script:
            self.scripts.append((self.tags[-1][1].get("type"), data))


def crawl(client, also=()):
    """Follows links, and tries on each route the ids that were listed or linked to under its section's name."""
    visits, ids, seen, alike = [], defaultdict(dict), set(), Counter()
    waiting = deque([*also, *(route for route in ROUTES if "<" not in route)])
    while waiting := waiting or deque(address for address in _filled(ids) if address not in seen):
        address = waiting.popleft()
        if address in seen:
            continue
        seen.add(address)
        parts = urlsplit(address)
        if address.startswith(SKIPPED):
            continue
        query, route = dict(parse_qsl(parts.query)), _route_of(parts.path)
        likeness = (route, *sorted(query), query.get("format"))
        alike[likeness] += 1
        # Filters combine without end, so each is tried alone.
        if alike[likeness] > (1 if query and "<" not in route else MOST_ALIKE) or ("<" not in route and len(query) > 2):
            continue
        visit, response = _visit(client, address, route)
        visits.append(visit)
        if visit.status == 200:
            for section, found in _ids_in(visit, response):
                ids[section][found] = None
            waiting.extend(_leads(visit))
    return visits


def readable_routes(client, *, but):
    """The other routes that answer GET. Any id will do, since the method is checked first."""
    answering = [route for route in ROUTES if route not in but and not route.startswith(SKIPPED)]
    return {route for route in answering if client.get(PARAMETER.sub("1", route)).status_code != 405}


@cache
def _route_of(path):
    return simplify_regex(resolve(path).route)


def _visit(client, address, route):
    response = client.get(address)
    kind, body = response.get("Content-Type", "").partition(";")[0], response.getvalue()
    if kind == "application/zip":
        archive = zipfile.ZipFile(io.BytesIO(body))
        body = b"\n".join(name.encode() + b"\n" + archive.read(name) for name in archive.namelist())
    return Visit(
        address, route, response.status_code, kind, body.decode(errors="replace"), str(response.headers)
    ), response


def _leads(visit):
    if visit.kind == "text/html":
        for _, link in dict.fromkeys(LINK.findall(visit.text)):
            if (address := urljoin(visit.address, html.unescape(link)).partition("#")[0]).startswith("/"):
                yield address
    elif visit.kind == "application/json" and "?" not in visit.address:
        yield from (f"{visit.address}?format={name}" for name in FORMATS)


def _section(route):
    return PARAMETER.split(route)[0].rstrip("/").rpartition("/")[2]


def _ids_in(visit, response):
    """Each with its section: the id in the address, and those that the answer lists."""
    for value in list(resolve(urlsplit(visit.address).path).kwargs.values())[:1]:
        yield _section(visit.route), str(value)
    if visit.kind == "application/json":
        listing = response.json()
        rows = listing.get("results", ()) if isinstance(listing, dict) else listing or ()
        section = visit.route.rstrip("/").rpartition("/")[2]
        yield from ((section, str(row[key])) for row in rows for key in ("id", "name") if key in row)


def _filled(ids):
    for route in ROUTES:
        if len(PARAMETER.findall(route)) == 1:
            known = [each for each in ids[_section(route)] if re.fullmatch(r"[\w-]+", each)]
            yield from (PARAMETER.sub(each, route) for each in known if each.isdecimal() == ("pk>" in route))
