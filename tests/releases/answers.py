"""All that an instance's API says of what it stores, and whether it still says that."""

import hashlib
import math
import re

WEEK = "from=2026-03-02&to=2026-03-09"
FIGURES_LISTS = ("downtime", "goodput", "interruptions", "losses", "reliability/incidents", "repairs", "restarts")
QUERIES = {
    "incidents/": "status=all",
    "reliability/": f"cluster=alpha&{WEEK}&by=account",
    "reliability/nodes/": f"cluster=alpha&{WEEK}",
    "nodes/{id}/history/": WEEK,
    "runs/": f"cluster=alpha&{WEEK}",
    "unexplained/": "cluster=alpha",
    **{f"{name}/": f"cluster=alpha&{WEEK}" for name in FIGURES_LISTS},
}
# They tell of the installation or its rules, need another token, or show a part of what another call shows whole.
PASSED_OVER = re.compile(r"rules/|reason-patterns/built-in/|heartbeats/|.*/(bundle|search|setup|similar)/")


def answer_to(get, address):
    """`get` takes an address and returns a response of httpx or of Django's test client."""
    response = get(f"/api/v1/{address}")
    if response.status_code != 200:
        return {"status": response.status_code}
    if response.headers["Content-Type"].startswith("application/json"):
        return response.json()
    body = response.getvalue() if hasattr(response, "getvalue") else response.content
    return {"sha256": hashlib.sha256(body).hexdigest()}


def all_answers(get, schema, log_ids):
    """By address. A row's own address is left out where its list has all of it."""
    paths = [path.removeprefix("/api/v1/") for path, calls in schema["paths"].items() if "get" in calls]
    answers, rows = {}, {"logs": [{"id": log} for log in log_ids]}
    for path in sorted((path for path in paths if not PASSED_OVER.fullmatch(path)), key=lambda path: "{" in path):
        section, query = path.partition("/")[0], f"?{QUERIES[path]}" if path in QUERIES else ""
        for row in rows.get(section, ()) if "{" in path else [{}]:
            address = path.format(**row | {"kind": "prometheus"}) + query
            if (answer := answer_to(get, address)) != row:
                answers[address] = answer
            if path == f"{section}/":
                rows[section] = answer.get("results", ())
    return answers


def differences(old, new, where):
    """Fields may have been added."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name in new:
                yield from differences(value, new[name], f"{where} .{name}")
            else:
                yield f"{where} .{name}: is gone"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif not _same(old, new):
        yield f"{where}: was {old!r:.200}, is {new!r:.200}"


def _same(old, new):
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, abs_tol=1e-12)  # sums and SciPy differ in the last digit between machines
    return old == new
