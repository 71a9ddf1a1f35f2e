"""Follows every figure of a page to its list, and adds up that list's rows."""

import csv
import io
import json
import re
from functools import cache
from html import unescape
from statistics import fmean, median
from typing import NamedTuple

from pytest import approx  # noqa: PT013

from tests.webapp.crawling import Markup
from webapp.figures.lists import LISTS

TO_A_TOTAL = rf'(?:http://testserver)?(/reliability/(?:{"|".join(one.name for one in LISTS)})/\?[^"]*#\w+)'
# These draw no amount of their own.
GUIDES = ("Target", "Hollow", "Projected", "No failure")
FRAGMENTS = ("/reliability/causes/", "/reliability/split/")
UNITS = {"%": 0.01, " s": 1 / 3600, " min": 1 / 60, " h": 1, "": 1}


class Figure(NamedTuple):
    link: str
    shown: str | float  # a chart's amount, or the text of a link or of its row in a chart's table


def figures_on(client, address):
    """Fails if a tile, a bar or a point has a value but no link."""
    page = client.get(address)
    assert page.status_code == 200, address
    markup, text = Markup(page.text), page.text.replace("\u00a0", " ")
    assert not re.search(r'<(span|div) class="value[^>]*>(?!n/a|0 |100.00%|<a )', text), address
    in_charts = re.compile(rf'<tr><td><a href="{TO_A_TOTAL}">(.*?)</tr>')
    for link, words in [
        *in_charts.findall(text),
        *re.findall(rf'href="{TO_A_TOTAL}"[^>]*>(.*?)</a>', in_charts.sub("", text)),
    ]:
        yield Figure(unescape(link), re.sub("<[^>]*>", " ", words))
    for _, script in markup.scripts:
        for trace in (trace for trace in json.loads(script)["traces"] if not trace["name"].startswith(GUIDES)):
            amounts = trace["x" if trace.get("orientation") == "h" else "y"]
            for amount, link in zip(amounts, trace["links"], strict=True):
                # Nothing took anything off an availability of 100%.
                assert link or not amount or (trace["name"], amount) == ("Availability", 1), (address, trace["name"])
                yield from [Figure(link, amount)] if link else []
    for _, attrs in markup.tags:
        yield from figures_on(client, attrs["hx-get"]) if attrs.get("hx-get", "").startswith(FRAGMENTS) else ()


def check_sums(client, *addresses):
    """Returns the names of the lists and totals that were reached."""

    @cache
    def opened(address):
        page = client.get(address)
        assert page.status_code == 200, address
        totals = dict(re.findall(r'<div class="tile" id="(\w+)">.*?<span class="value">(.*?)</span>', page.text))
        rows = list(csv.DictReader(io.StringIO(client.get(f"{address}&format=csv").getvalue().decode("utf-8-sig"))))
        return totals, rows

    reached = set()
    for link, shown in (figure for address in addresses for figure in figures_on(client, address)):
        address, _, name = link.partition("#")
        totals, rows = opened(address)
        assert rows, link
        added_up, rounding = _from_rows(name, rows, totals)
        total, total_rounding = _number(totals[name])
        assert added_up == approx(total, abs=total_rounding + rounding), link
        if isinstance(shown, str):
            assert re.search(rf"(?<![\d.,]){re.escape(totals[name])}(?![\d]|[.,]\d)", shown), (
                link,
                totals[name],
                shown,
            )
        else:
            assert shown == approx(added_up, abs=rounding), link
        reached.add((address.split("/")[2], name))
    return reached


def _number(text):
    """The amount, and how far its rounding may have moved it."""
    digits, unit = re.fullmatch(r"([\d,.]+)(.*)", text).groups()
    amount = float(digits.replace(",", ""))
    step = 10 ** -len(digits.partition(".")[2]) if unit == "%" else 1 if amount >= 100 else 0.1 if amount >= 1 else 0.01
    return amount * UNITS[unit], step * UNITS[unit] / 2


def _from_rows(name, rows, totals):
    """The total, and how far the rounding of the rows, or of an amount that only the page gives, may move it."""

    def column(heading):
        return [float(row[heading]) for row in rows]

    rounding = 1e-4 * len(rows)
    match name:
        case "count":
            return len(rows), 0
        case "confirmed":
            return sum(row["confirmed"] == "true" for row in rows), 0
        case "mean_hours" | "median_hours":
            return {"mean_hours": fmean, "median_hours": median}[name](column("hours")), 1e-4
        case "goodput":
            whole = sum(sum(column(part)) for part in ("productive", "checkpoint", "lost_work", "recovery"))
            return sum(column("productive")) / whole, 4 * rounding / whole
        case "mtbf_gpu_hours" | "hours_to_failure":
            hours, error = _number(totals.get("exposure_gpu_hours") or totals["runtime_hours"])
            return hours / len(rows), error / len(rows) + 1e-9
        case "availability":
            (up, error), down = _number(totals["up_gpu_hours"]), sum(column("gpu_hours"))
            return up / (up + down), (error + rounding) / (up + down)
    return sum(column(name)), rounding
