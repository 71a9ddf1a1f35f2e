"""Times every page and every call that reads, one request at a time. It is the part `pages` of benchmarks.scale."""

import re
import statistics
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import product

import httpx
import psycopg

NOW = datetime.now(UTC)
WARM_UP = 4  # each web process imports a page's modules once
ACCOUNT = "team3"  # of the limited viewer: a twentieth of the jobs


def _each(path, *queries):
    return [path, *(f"{path}?{query}" for query in queries)]


def _under(path, *parts):
    return [path, *(f"{path}{part}/" for part in parts)]


OWNERS = ("user=u7", f"account={ACCOUNT}", "partition=batch", "partition=none")
WORDS = (
    *("q=5001", "q=n00417", "q=u7", "q=model-7", "q=failed", "q=nowhere", "q=slurm-5001.out", "q=n004", "q=Xid+48"),
    *("q=U7+failed", f"q={ACCOUNT}+failed", "q=The+job+failed,+and+nothing+in+the+evidence+says+why"),
)
SCOPES = ("user=u7", f"account={ACCOUNT}", "partition=batch", "size=128", "sub_domain=hardware")
PLACES, SPLITS = ("rack=r7", "block=b7"), ("by=user", "by=rack", "by=block")
FIGURES = (*SCOPES, *PLACES, *SPLITS, "{year}", *(f"{{year}}&{more}" for more in (*SCOPES, *PLACES, *SPLITS)))
# Half a year and the half before it are the most that a comparison reads. Parts of days are read from the ledger.
COMPARED = ("{half_year}", "{half_year}&partition=batch", "{half_year}&block=b7", "{noon_to_noon}")
LISTS = ("losses", "restarts", "repairs", "downtime", "goodput", "interruptions", "reviews")
VERDICTS = ("sub_domain=hardware", "sub_domain=storage", "cause=node_failure", "outcome=failed", "overridden=true")
JOBS = (*OWNERS, *VERDICTS, "cluster=alpha", "node=n00417", "incident={incident}", "user=u7&sub_domain=hardware")
INCIDENTS = (
    *(*OWNERS, *WORDS, "status=open", "status=resolved", "status=follow_up", "status=dismissed", "cluster=alpha"),
    *("sub_domain=unattributed", "cause=node_failure", "node=n00417", "component=b7", "assignee=somebody"),
    *("min_gpus=513", "reviewed_as=hardware", "{year}&failures=true", "{old_week}", "{week}&overlapping=true"),
)
STRINGS = ("q=nowhere", "q=KeyError", "q=iteration", "q=n00417", "q=KeyError&user=u60", "q=loss&node=n00417")
REPORTS = ("{draft}", "{published}", "{half_year_draft}", "{year_draft}", "{account_draft}")
PAGES = [
    *_each("/search/", *STRINGS),
    *("/", "/metrics", "/healthz", "/readyz", "/feeds/", "/alerts/", "/rules/", "/rules/unexplained/", "/password/"),
    *_each("/incidents/", *INCIDENTS, "order=newest", "order=newest&before={midyear}"),
    *_each("/jobs/", *JOBS, *WORDS, "since={midyear_day}&until={midyear_day}", "before={midyear}"),
    *_each("/nodes/", "q=n004", "status=fault", "order=failures", "order=recent", "block=b7", "page=200"),
    *_each("/nodes/map/", "by=rack", "days=30", "days=365"),
    *("/nodes/?order=failures&days=365", "/nodes/?order=downtime&days=365", "/nodes/actions/", "/nodes/suspects/"),
    "/nodes/placement/?nodes=1000",
    *_each("/nodes/{node}/", "days=365"),
    *_each("/gpus/", "q=n00417", "q={gpu}", "show=faults", "show=moved", "show=rma"),
    *(
        "/gpus/{gpu}/",
        "/cohorts/",
        *_each("/cohorts/results/", "{year}"),
        "/cohorts/incidents/?{year}&kind=rack&value=r7",
    ),
    *_each("/outages/", "q=n00417", "q=nowhere", "show=current", "show=reviewed", "kind=planned", "before={midyear}"),
    *_each("/reliability/", *FIGURES, *COMPARED, "{year}&every=day"),
    *_each("/reliability/causes/", "{year}", "{year}&partition=batch"),
    *_each("/reliability/split/", *(f"{{year}}&{split}" for split in SPLITS)),
    *(address for name in (*LISTS, "incidents") for address in _each(f"/reliability/{name}/", "{year}")),
    *_each("/reliability/nodes/", "{year}"),
    *_each("/runs/", *WORDS, "{year}&order=goodput", "{year}"),
    *_each("/audit/", "q=nowhere"),
    *_each("/rules/", "symptom=node.failed", "q=gpu", "q=RuntimeError:+CUDA+error:+out+of+memory"),
    *_under("/jobs/{attempt}/", "metrics", "comparison", "owner"),
    *("/incidents/{incident}/", "/incidents/{outage_incident}/", "/outages/{outage}/", "/outages/patterns/"),
    "/changes/{change}/",
    *("/rules/site/", "/rules/site/new/?log={log}&line=1", "/rules/site/export/"),
    *_under("/rules/site/{site_rule}/", "edit", "export"),
    *("/runs/{attempt}/", "/logs/{log}/", "/import/", "/import/{upload}/", "/import/{history}/"),
    *_under("/reports/", *REPORTS),
    *("/reports/{half_year_draft}/?part=lists", "/reports/{year_draft}/?part=lists"),
    "/settings/people/{person}/",
    "/settings/sign-on/",
    "/settings/setup/",
    "/api/v1/clusters/alpha/setup/",
    *("/settings/tickets/", "/settings/tickets/new/"),
    *(f"/settings/{part}/" for part in ("clusters", "reliability", "sources", "alerts", "owners", "people", "tokens")),
]
CALLS = [
    *(f"search/?{query}" for query in STRINGS),
    *_each("attempts/", *JOBS, *WORDS, "job=5001", "ordering=-id", "{week}", "{year}", "confidence=medium"),
    *_each("incidents/", *INCIDENTS, "ordering=-start", "ordering=-start&cursor=before:{midyear}"),
    *_each("nodes/", "name=n00417", "q=n004", "status=fault", "status=up", "block=b7"),
    *_each("outages/", "node=n00417", "q=nowhere", "current=true", "reviewed=true", "{week}"),
    *_each("reliability/", *FIGURES, "{year}&every=week", "{year}&every=day"),
    *(f"reliability/?{query}&compare=previous" for query in COMPARED),
    *_each("reliability/nodes/", "{year}"),
    *(address for name in (*LISTS, "reliability/incidents") for address in _each(f"{name}/", "{year}")),
    *_each("runs/", "q=u7", "{year}&ordering=goodput", "{year}"),
    *_under("attempts/{attempt}/", "diagnoses", "overrides", "timeline", "metrics", "comparison", "likely-nodes"),
    *("attempts/{attempt}/owner-advice/", "attempts/{attempt}/swaps/", "owner-addresses/"),
    *_under("incidents/{incident}/", "similar"),
    *_under("nodes/{node}/", "history", "gpus", "versions"),
    *_under("gpus/", "{gpu}"),
    *("gpus/?show=moved", "cohorts/", "cohorts/?{year}", "cohorts/incidents/?{year}&kind=rack&value=r7&rest=true"),
    *_under("outages/{outage}/", "records"),
    *_under("logs/{log}/", "lines", "events", "search"),
    *_under("clusters/alpha/", "map", "exclusions", "suspects", "report-schedule", "reliability-targets", "sources"),
    "clusters/alpha/placement/?nodes=1000",
    *_under("reason-patterns/", "built-in"),
    "changes/{change}/",
    *("trackers/", "tickets/"),
    *("rule-proposals/", "site-rules/", "site-rules/export/", *_under("site-rules/{site_rule}/", "versions")),
    *_under("reports/", *REPORTS),
    *_under("uploads/", "{upload}"),
    *("runs/{attempt}/", "actions/", "alert-targets/", "audit/", "clusters/", "feeds/", "messages/", "notes/"),
    *(f"rules/{matched}/?symptom=node.failed" for matched in ("attempts", "nodes")),
    *("group-mappings/", "sign-on/"),
    *(f"{polled}/updates/?cursor={polled}-0-0-0" for polled in ("attempts", "incidents", "outages", "nodes")),
    *("people/", "rules/", "silences/", "tokens/", "unexplained/"),
]
LIMITED = [
    *_each("/search/", "q=nowhere", "q=KeyError"),
    *("/", "/jobs/{attempt}/", "/incidents/{incident}/", "/logs/{log}/", "/runs/", "/rules/unexplained/", "/audit/"),
    *_each("/incidents/", "q=nowhere", "sub_domain=hardware"),
    *_each("/jobs/", "q=nowhere", "sub_domain=hardware"),
    *_each("/reliability/", "{year}"),
    *_each("/reliability/losses/", "{year}"),
    "/rules/?symptom=node.failed",
    *(f"/api/v1/{call}/" for call in ("attempts", "incidents", "notes", "audit")),
]
ADDRESSES = [*product(["admin"], [*PAGES, *(f"/api/v1/{call}" for call in CALLS)]), *product(["limited"], LIMITED)]
# A preview reads as a page does, but is asked for with a POST.
PREVIEWS = {"/api/v1/reason-patterns/preview/": {"cluster": "alpha", "pattern": ".", "kind": "planned"}}
# Downloads, signing in, programs' protocols, redirects and refusals, and what reads one row of a small table.
UNTIMED = re.compile(
    r"/(download|content|bundle|sign-in|v2|latest|heartbeats)/|^/(settings|api/v1)/$|/(alerts|sources)/.+"
    r"|^/api/v1/(actions|alert-targets|feeds|notes|overrides|people|reason-patterns|silences|tokens)/<pk>/"
    r"|^/api/v1/group-mappings/<pk>/"
    r"|/(tickets|trackers)/<.*pk>/|/ticket/$"
    r"|/webhooks/|/webhook-deliveries/"
    r"|^/owner/|/owner-addresses/<pk>/|^/api/v1/(recovery|swaps)/"
)


def training_job(job):
    """Steps, a checkpoint and an exception, so that its pages have something to draw."""
    start, end = NOW - timedelta(hours=6), NOW - timedelta(minutes=50)
    lines = []
    for step in range(1, 301):
        at = f"[{start + timedelta(minutes=step):%F %T}]"
        lines.append(f" {at} iteration {step}/ 900 | elapsed time per iteration (ms): 60000.0 | lm loss: 2 |")
        lines += [f"  {at} successfully saved checkpoint from iteration {step} to /c"] if step % 120 == 0 else []
    lines += ["[rank3]: Traceback (most recent call last):", '[rank3]:   File "a.py"', "[rank3]: KeyError: 'labels'"]
    record = "JobID|JobName|User|Account|State|Start|End|NodeList|AllocTRES\n"
    record += f"{job}|pretrain|u60|{ACCOUNT}|FAILED|{start:%FT%T}|{end:%FT%T}|n[00400-00463]|gres/gpu=512\n"
    gpus = "index, serial, driver_version\n" + "".join(f"{index}, 16500417{index}, 570.86.15\n" for index in range(8))
    return {"n00417/gpus.txt": gpus, f"sacct-{job}.txt": record, f"slurm-{job}.out": "\n".join(lines) + "\n"}


def subjects(call, job):
    """What stands in the addresses' braces. `call` takes a method, an address under /api/v1/ and a body."""

    def first(address):
        return call("GET", address)["results"][0]

    def window(days, days_ago=0):
        end = NOW.date() + timedelta(1 - days_ago)
        return {"from": str(end - timedelta(days)), "to": str(end)}

    attempt, outage, midyear = first(f"attempts/?job={job}"), first("outages/"), NOW - timedelta(days=180)
    draft, published = (call("POST", "reports/", {"cluster": "alpha", **window(7, ago)}) for ago in (0, 7))
    if published["status"] == "draft":
        call("POST", f"reports/{published['id']}/publish/")
    log = next(iter(attempt["logs"].values()))
    call("POST", f"attempts/{attempt['id']}/confirm/")
    for subject in ({"attempt": attempt["id"]}, {"incident": attempt["incident"]}, {"log": log, "line": 1}):
        call("POST", "notes/", {**subject, "text": "Seen."})
    call("PATCH", f"incidents/{attempt['incident']}/", {"follow_up": f"Timed with job {job}."})
    symptom = '[[symptom]]\nid = "site.timed"\ntitle = "Timed"\naction = "Nothing emits it."\n'
    windows = {"year": window(365), "half_year": window(182), "week": window(7), "old_week": window(7, 300)}
    windows["noon_to_noon"] = {end: f"{day}T12:00" for end, day in window(182, 1).items()}
    drafts = {"half_year": window(182), "year": window(365), "account": {**window(365), "account": ACCOUNT}}
    return {
        **{name: "from={from}&to={to}".format(**ends) for name, ends in windows.items()},
        **{
            f"{name}_draft": call("POST", "reports/", {"cluster": "alpha", **own})["id"] for name, own in drafts.items()
        },
        "midyear": f"{int(midyear.timestamp()) * 10**6}_1",
        "midyear_day": midyear.date(),
        "attempt": attempt["id"],
        "incident": attempt["incident"],
        "change": first("audit/?action=incident.edited&ordering=-id")["change"],
        "log": log,
        "site_rule": call("POST", "site-rules/", {"name": "Timed", "toml": symptom})["id"],
        "node": first("nodes/?name=n00417")["id"],
        "gpu": first("gpus/?q=n00417")["id"],
        "outage": outage["id"],
        "outage_incident": outage["incident"],
        "history": call("GET", "uploads/")["results"][1]["id"],
        "draft": draft["id"],
        "published": published["id"],
    }


def _signed_in(call, **person):
    pk = call("POST", "people/", person)["id"]
    link = httpx.URL(call("POST", f"people/{pk}/sign-in-link/")["link"])
    browser = httpx.Client(base_url=link.join("/"), timeout=120)
    browser.get(link)
    browser.post(link, data={"csrfmiddlewaretoken": browser.cookies["csrftoken"], "link": link.fragment})
    return pk, browser


def pages(site, options):
    def call(method, address, body=None):
        return site.api.request(method, f"/api/v1/{address}", json=body).raise_for_status().json()

    if (database := site.env.get("FIRSTFAULT_DATABASE_URL", "")).startswith("postgres"):
        with psycopg.connect(database, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")  # as autovacuum does soon after an import
    job = int(time.time())
    site.wait_until("done", upload := site.upload(training_job(job)))
    person, admin = _signed_in(call, username=f"admin-{job}", role="admin")
    _, limited = _signed_in(call, username=f"limited-{job}", role="viewer", slurm_accounts=[ACCOUNT])
    browsers, known = {"admin": admin, "limited": limited}, subjects(call, job) | {"upload": upload, "person": person}
    requests = [(who, address, partial(browsers[who].get, address.format(**known))) for who, address in ADDRESSES]
    requests += [("admin", address, partial(site.api.post, address, json=body)) for address, body in PREVIEWS.items()]
    print("| Address | As | Least ms | Median | 95th percentile |\n|---|---|--:|--:|--:|")
    for who, address, ask in (request for request in requests if re.search(options.only, request[1])):
        answers = (ask() for _ in range(WARM_UP + options.runs))
        times = [answer.raise_for_status().elapsed.total_seconds() * 1000 for answer in answers][WARM_UP:]
        p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
        print(f"| `{address}` | {who} | {min(times):.0f} | {statistics.median(times):.0f} | {p95:.0f} |", flush=True)
