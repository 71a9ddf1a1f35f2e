"""What a release's stored instance holds: an invented fortnight of three clusters. Times are as in `scenes`."""

import base64
from io import BytesIO

from django.contrib.auth import get_user_model
from django.test import Client
from django.utils import timezone

from tests.attribution.ranks.recorders import as_torch_pickle, flight_files
from tests.attribution.ranks.simulator import Training
from tests.ingest.node_files import gpu_report, sinfo
from tests.ingest.sources.stand_ins import StandIn
from tests.releases.instance import HOST
from tests.releases.sequel import PASSWORD, PERSON, beats, piece
from tests.reliability.figures.training import worked_example
from tests.reliability.fleet.scenes import OWNERS, crash, five_memory_errors, good_jobs
from tests.reliability.fleet.slowness import sweep
from tests.reliability.scenes import DAY, HOUR, at, job, kernel, killed
from tests.reliability.trackers.stand_ins import GitLab
from tests.webapp.attribution_protocol.exchange import XID, entry, observation, workload
from tests.webapp.pages.evidence import traceback
from tests.webapp.reporting.receivers import Webhook, serving
from webapp.accounts.identities import admit
from webapp.accounts.provider import Claims, ProviderGrant

BEGINNING, NOW = at(-5 * DAY), at(7 * DAY + 10 * HOUR)
FLEET = {
    "inventory.csv": "node,gpus,rack,in_service_from\ngpu-[01-04],8,r1,2026-01-15\ngpu-[05-08],8,r2,2026-01-15\n",
    "topology.conf": "BlockName=b1 Nodes=gpu-[01-04]\nBlockName=b2 Nodes=gpu-[05-08]\n",
    "outages.csv": (
        "node,start,end,reason,planned\n"
        "gpu-02,2026-03-03T02:05:00Z,2026-03-03T09:00:00Z,Xid 79,\n"
        "gpu-06,2026-03-06T08:00:00Z,2026-03-06T10:00:00Z,tray swap,\n"
        "gpu-07,2026-03-07T08:00:00Z,2026-03-07T09:00:00Z,fan,\n"
    ),
    "sinfo.txt": sinfo(at(7 * DAY), "drained", "gpu-08", "NHC: mount", "2026-03-08T20:00:00"),
    "gpu-02/smi.txt": gpu_report(at(DAY), "GPU-5f1c2a90-1111-2222-3333-444455556666", "1650000000017", "4C"),
}


def tell(site):
    """Returns what a client that goes on using the instance has to know."""
    _evidence_that_is_pruned(site)
    site.clock.move_to(at(7 * DAY + 8 * HOUR))
    _people(site)
    _a_week_of_jobs(site)
    _reviews(site)
    with serving(Webhook, "json://{}/hook") as webhook:
        _alerts_and_reports(site, webhook.url)
    _a_source(site)
    _a_ticket(site)
    _owners(site)
    _sign_on(site)
    _a_fleet(site)
    _saved_rules(site)
    _attempts_that_depend_on_others(site)
    site.clock.move_to(NOW)
    return {"admin": site.token} | _all_that_is_under_way(site)


def _attempt(site, number, cluster="alpha"):
    return site.rows(f"attempts/?cluster={cluster}&job={number}")[0]


def _evidence_that_is_pruned(site):
    site.imports("alpha", killed(1, -6 * DAY, error="RuntimeError: CUDA error: unknown error"))
    log = _attempt(site, 1)["logs"]["slurm-1.out"]
    site.post("notes/", {"log": log, "line": 2, "text": "This line outlasts its file."})
    site.waits(3 * DAY * 60)
    site.run("prune", "--days", 1)


def _people(site):
    link = site.run("user", "create", PERSON, "--role", "admin")
    browser = Client(headers={"Host": HOST})
    browser.post("/sign-in/link/", {"link": link.partition("#")[2]})
    browser.post("/password/", {"new_password1": PASSWORD, "new_password2": PASSWORD})
    assert get_user_model().objects.get(username=PERSON).check_password(PASSWORD)
    Client(headers={"Host": HOST}).post("/sign-in/", {"username": "nobody", "password": "a wrong one"})
    site.run("user", "create", "speech-team", "--role", "viewer", "--slurm-account", "speech")
    site.run("token", "create", "retired", "--role", "viewer")
    site.run("token", "revoke", "retired")


def _a_week_of_jobs(site):
    site.imports("alpha", FLEET)
    site.call("patch", "clusters/alpha/", {"gpu_hour_price": "2.50", "currency": "EUR"})
    site.call("put", "clusters/alpha/reliability-targets/", {"goodput": 0.9, "mtbf_gpu_hours": 5000, "mttr_hours": 8})
    site.imports("alpha", worked_example(id=2))
    metrics = "time,node,gpu,metric,value\n" + "".join(
        f"{at(DAY + 2 * HOUR - back).isoformat()},gpu-02,0,DCGM_FI_DEV_XID_ERRORS,{value}\n"
        for back, value in ((3, 0), (2, 0), (1, 79))
    )
    site.imports("alpha", killed(3, DAY + 2 * HOUR, "gpu-02") | {"metrics.csv": metrics})
    training = Training(tensor=4, data=1, stages=1, steps=3)
    training.breaks(2, "host")
    dumps = flight_files(training.run(), folder="job-4", write=as_torch_pickle)
    site.imports("alpha", job(4, 11 * HOUR, "gpu-[03-04]", name="hangs", ran=2 * HOUR) | dumps)
    site.imports("alpha", job(5, 3 * DAY, "gpu-05") | kernel("gpu-05", 3 * DAY - 1, "leak detected in tray 3"))
    site.imports("alpha", job(6, 4 * DAY, user="bo", account="vision", error="HouseError: no such shard"))
    site.imports("alpha", job(7, 5 * DAY, user="bo", account="vision", error="KeyError: 'café'") | {"empty.log": ""})
    record = "8,COMPLETED,2026-03-07T23:00:00Z,2026-03-08T00:00:00Z,gpu-03,8,/home/ann/eval.log"
    site.imports("alpha", {"jobs.csv": f"job,state,start,end,nodes,gpus,stdout\n{record}\n"})
    marks = [{"kind": "step", "time": at(6 * DAY - 50 + n).isoformat(), "step": n} for n in (1, 40)]
    site.post("clusters/alpha/progress/", {"job": "8", "run": "eval/v1", "marks": marks})
    site.waits(60)


def _reviews(site):
    lost_gpu, leak, unknown, key_error = (_attempt(site, number) for number in (3, 5, 6, 7))
    first = site.post(f"attempts/{unknown['id']}/overrides/", {"sub_domain": "network", "reason": "A first guess."})
    site.post(f"overrides/{first['id']}/withdraw/", {"reason": "The links were fine."})
    site.post(f"attempts/{unknown['id']}/overrides/", {"sub_domain": "storage", "reason": "A shard was lost."})
    site.post(f"attempts/{leak['id']}/confirm/", {"reason": "The tray was wet."})
    site.waits(60)
    site.post(f"incidents/{_attempt(site, 6)['incident']}/merge/", {"incidents": [key_error["incident"]]})
    edit = {"status": "resolved", "fix": "reseated", "assignee": PERSON, "ticket": "https://tickets.example.org/7"}
    site.call("patch", f"incidents/{lost_gpu['incident']}/", edit | {"follow_up": "Watch it for a week."})
    for subject in ({"incident": lost_gpu["incident"]}, {"attempt": leak["id"]}, {"node": "gpu-02"}):
        site.post(
            "notes/", {"cluster": "alpha", "text": f"A note on this {next(iter(subject))}, in **bold**."} | subject
        )
    (gpu,) = site.rows("gpus/")
    site.post(f"gpus/{gpu['id']}/rma/", {"status": "requested", "reference": "RMA-17", "note": "It goes on Monday."})
    (fan,) = site.rows("outages/?node=gpu-07")
    site.post("outages/correct/", {"ids": [fan["id"]], "end": "2026-03-07T09:30:00Z", "reason": "It was back later."})
    site.post("outages/reclassify/", {"ids": [fan["id"]], "kind": "planned", "reason": "It was announced."})
    added = {"nodes": "gpu-04", "start": "2026-03-05T10:00:00Z", "end": "2026-03-05T11:00:00Z", "reason": "No power."}
    site.post("outages/", {"cluster": "alpha"} | added)
    site.post("reason-patterns/", {"cluster": "alpha", "pattern": "tray swap", "kind": "planned"})
    site.waits(60)


def _alerts_and_reports(site, url):
    target = site.post("alert-targets/", {"name": "On call", "url": url, "events": ["incident", "report"]})
    signed = site.post("webhooks/", {"name": "Restarts", "url": url.replace("json:", "http:")})
    site.post("silences/", {"cluster": "alpha", "nodes": "gpu-08", "hours": 48, "reason": "New mounts."})
    site.imports("alpha", killed(9, 7 * DAY + 8 * HOUR, "gpu-06"))
    for _ in range(3):
        site.waits(30)
    report = site.post("reports/", {"cluster": "alpha", "from": "2026-03-02", "to": "2026-03-09"})
    site.call("patch", f"reports/{report['id']}/", {"commentary": "A quiet week, but for one tray."})
    site.post(f"reports/{report['id']}/publish/")
    site.call("put", "clusters/alpha/report-schedule/", {"mode": "off"})
    site.waits(30)
    site.call("patch", f"alert-targets/{target['id']}/", {"enabled": False})
    site.call("patch", f"webhooks/{signed['id']}/", {"enabled": False})


def _owners(site):
    """Ann has chosen to get no mail, so no mail server is needed."""
    site.post("owner-addresses/", {"user": "ann", "address": ""})
    server = {"name": "Owners", "url": "mailto://127.0.0.1?from=firstfault@example.org", "mails_owners": True}
    target = site.post("alert-targets/", server | {"events": []})
    site.clock.move_to(at(7 * DAY + 9 * HOUR))
    site.imports("alpha", job(13, 7 * DAY + 9 * HOUR, error="KeyError: 'ids'"))
    for _ in range(2):
        site.waits(90)
    order, *_ = site.post("clusters/alpha/job-comments/", {"results": []})["orders"]
    site.post("clusters/alpha/job-comments/", {"results": [{"order": order, "field": "Comment"}]})
    site.call("patch", f"alert-targets/{target['id']}/", {"enabled": False})


def _sign_on(site):
    site.imports("alpha", {"associations.txt": "Cluster|Account|User\nalpha|speech|ann\n"})
    site.post("group-mappings/", {"group": "speech-team", "role": "viewer", "slurm_accounts": ["speech"]})
    grant = ProviderGrant("invented", "invented", {"iss": "https://id.example.org", "sub": "1"}, needs_id_token=False)
    admit(Claims("https://id.example.org", "1", "ann", ["speech-team"], "ann@example.org"), grant)


def _a_fleet(site):
    """A repeat offender that is cleared, a weak GPU, another that is dismissed, and a slow health check."""
    site.imports("gamma", five_memory_errors() | good_jobs(nodes=range(7, 11), count=24))
    for first, node in ((21, "gpu-07"), (31, "gpu-08")):
        for number, user in enumerate(OWNERS[:3], first):
            site.imports("gamma", crash(number, user, node))
    site.imports("gamma", sweep(478, 61, 476, 481, 474, 479))
    site.waits(60)
    blamed = _attempt(site, 31, "gamma")
    assert blamed["verdict"]["cause"] == "weak_gpu"
    site.call("patch", f"incidents/{blamed['incident']}/", {"dismissed": True, "reason": "They share one library."})
    (offender,) = site.rows("nodes/?cluster=gamma&q=gpu-03")
    site.post(f"nodes/{offender['id']}/clear/", {"reason": "Its GPU was replaced."})
    site.waits(60)


def _saved_rules(site):
    """One is changed and rolled back, and a proposed one is declined."""
    rule = site.post("site-rules/", {"name": "Vault", "toml": _saved_rule("site-vault-locked", "the vault is locked")})
    site.call("patch", f"site-rules/{rule['id']}/", {"toml": _saved_rule("site-vault-locked", "the vault is shut")})
    site.post(f"site-rules/{rule['id']}/roll-back/", {"to": 1})
    for number in (41, 42, 43):
        site.imports("gamma", job(number, number * HOUR, "gpu-20", error=f"QueueError: broker {number} has gone away"))
        override = {"sub_domain": "network", "reason": "The broker's link was down."}
        site.post(f"attempts/{_attempt(site, number, 'gamma')['id']}/overrides/", override)
    site.waits(60)
    (proposal,) = site.rows("rule-proposals/")
    site.post(f"rule-proposals/{proposal['key']}/decline/")


def _saved_rule(name, line):
    rule = f'id = "{name}"\npattern = "{line}"\nemits = "site.vault.1"\nmatches = ["{line}"]\nignores = ["all is well"]'
    return f"[[rule]]\n{rule}\n"


def _attempts_that_depend_on_others(site):
    """Job 52 is weighed against job 51, which printed the same error. Job 54 proves to be the task 53_1."""
    noise = "shardd: fatal: lease 17 on /data/a lost\n"
    site.imports("gamma", job(51, 3 * DAY, "gpu-21", state="COMPLETED", name="shards") | {"slurm-51.out": noise})
    site.imports("gamma", job(52, 4 * DAY, "gpu-21", name="shards") | {"slurm-52.out": noise})
    (record,) = job("53_1", 5 * DAY, "gpu-22").values()
    site.imports("gamma", {"slurm-54.out": traceback("KeyError: 'mask'")})
    site.imports("gamma", {"sacct.txt": record})
    header, row = record.splitlines()
    site.imports("gamma", {"raw.txt": f"{header}|JobIDRaw\n{row}|54\n"})
    site.imports("gamma", job(55, 6 * DAY, "gpu-23") | {"slurm-55.out": "the vault is frozen\n"})
    site.waits(60)


def _a_source(site):
    site.imports("beta", job(1, 7 * DAY, "cpu-1"), "--timezone", "Europe/Berlin")
    with StandIn() as prometheus:
        prometheus.series.append(({"__name__": "DCGM_FI_DEV_XID_ERRORS", "Hostname": "cpu-1"}, lambda _: 0))
        site.call("put", "clusters/beta/sources/prometheus/", {"url": prometheus.url, "secret": "invented"})
        site.waits(60)
        prometheus.shutdown()


def _a_ticket(site):
    with GitLab() as gitlab:
        tracker = site.post("trackers/", gitlab.settings)
        site.post(f"incidents/{_attempt(site, 9)['incident']}/ticket/")
        site.waits(30)
        site.call("patch", f"trackers/{tracker['id']}/", {"enabled": False})


def _all_that_is_under_way(site):
    collector = site.run("token", "create", "slurm", "--role", "ingest", "--cluster", "alpha")
    probe = site.post("clusters/alpha/probe-tokens/", {"job": "11"})["token"]

    def feed(**load):
        site.post("clusters/alpha/feeds/slurm/", {"status": {"kind": "slurm", "acts": True}, "load": load}, collector)

    minute = 7 * DAY + 11 * HOUR - 5
    running = job(10, minute, "gpu-01", state="RUNNING", name="followed")
    running |= job(11, minute, "gpu-[03-04]", state="RUNNING", name="probed")
    lines = [f"house trainer: step {n} took 1.5 s\n" for n in (1, 2)]
    feed(
        reports=[{"path": path, "data": base64.b64encode(text.encode()).decode()} for path, text in running.items()],
        pieces=[piece(0, lines[0])],
        gaps=[{"job": "11", "path": "slurm-11.out", "reason": "Permission denied."}],
    )
    site.waits(1)
    site.post("heartbeats/", beats(1), probe)
    site.waits(10)
    site.post("heartbeats/", beats(2, odd_rank=2), probe)
    swap = {"rank": 1, "node": "gpu-03", "spare": "gpu-04", "cause": "hung", "step": 15, "swap_seconds": 1}
    site.post("swaps/", {"swaps": [swap | {"resumed_at": timezone.now().timestamp(), "lost_seconds": 9}]}, probe)
    site.waits(10)
    site.post("actions/", {"cluster": "alpha", "node": "gpu-06", "kind": "drain", "reason": "Xid 79"})
    session = site.post("/v2/attributor", workload("alpha"), collector)["attributor_id"]
    site.post(f"/v2/attributor/{session}/observation", observation("syslog", [entry(XID, "gpu-b")]), collector)
    node = {"attributes": [{"key": "host.name", "value": {"stringValue": "gpu-01"}}]}
    now = {"timeUnixNano": str(int(timezone.now().timestamp()) * 10**9)}
    logged = [{"logRecords": [now | {"body": {"stringValue": "eth0: link is up"}}]}]
    sampled = [{"metrics": [{"name": "DCGM_FI_DEV_GPU_TEMP", "gauge": {"dataPoints": [now | {"asInt": "61"}]}}]}]
    otlp = "clusters/alpha/otlp/v1"
    site.post(f"{otlp}/logs", {"resourceLogs": [{"resource": node, "scopeLogs": logged}]}, collector)
    site.post(f"{otlp}/metrics", {"resourceMetrics": [{"resource": node, "scopeMetrics": sampled}]}, collector)
    site.waits(1)

    # No worker comes for these three.
    site.post("site-rules/", {"name": "Frozen", "toml": _saved_rule("site-vault-frozen", "the vault is frozen")})
    feed(pieces=[piece(len(lines[0]), lines[1])])
    files = job(12, 7 * DAY + 9 * HOUR, "gpu-07") | {"slurm-12.out": traceback("ValueError: bad batch")}
    parts = {"file": [BytesIO(text.encode()) for text in files.values()], "path": list(files)}
    upload = site.client(collector).post("/api/v1/clusters/alpha/uploads/", parts).json()["id"]
    known = {"collector": collector, "probe": probe, "session": session, "upload": upload, "followed": "".join(lines)}
    return known | {"awaits_a_rule": _attempt(site, 55, "gamma")["id"]}
