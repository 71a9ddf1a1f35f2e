"""Tickets and bundles carry the facts, and nothing in them is taken for markup."""

import io
import json
import re
import zipfile
from hashlib import sha256

import pytest
from markdown_it import MarkdownIt

from ingest.models import GpuLocation, Node
from reliability.incidents.advice import update_actions
from reliability.review.incident_edits import edit
from reliability.review.notes import add_note
from reliability.tickets.bundle import write_bundle
from reliability.tickets.details import details_of
from reliability.tickets.markup import MAX_TICKET_LENGTH, as_jira, as_markdown, escape_jira, length_in_jira
from tests.ingest.node_files import gpu_report
from tests.reliability.scenes import DAY, at, incident_of, job, killed, outage
from tests.webapp.pages.evidence import XID, lost_gpu

ADDRESS = "https://firstfault.example.org/incidents/1/"
SECRET = "hf_" + "a1" * 15
HOSTILE = f"<script>x</script> [a](http://e.org) ![i](u) ``` {{noformat}} {{html}} [~root] *b* \x1b[31m {SECRET}"


def written(markup, incident):
    update_actions([incident])
    return markup(incident, details_of(incident), ADDRESS)


def bundled(incident):
    file = io.BytesIO()
    write_bundle(incident, file)
    archive = zipfile.ZipFile(file)
    return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def hostile(send, cluster, rita):
    send(cluster, job(1, 100, name=HOSTILE, error=f"ValueError: {HOSTILE}"))
    add_note(rita, incident_of(1), f"{HOSTILE}\n```\n{{NOFORMAT}}\n# h1. Loud")
    return edit(rita, incident_of(1), {"follow_up": HOSTILE})


@pytest.mark.parametrize("markup", [as_markdown, as_jira])
def test_a_ticket_has_what_a_repair_needs(send, cluster, markup):
    send(cluster, killed(4242, 100))
    outage(cluster, "gpu-01", 110, 170, reason="lost GPU")
    for serial, since in (("1650001", -DAY), ("1650002", DAY)):
        seen = {"first_seen": at(since), "last_seen": at(since)}
        GpuLocation.objects.create(
            node=Node.objects.get(), uuid=f"GPU-{serial}", serial=serial, pci="0000:4c:00", **seen
        )

    text = written(markup, incident_of(4242))

    wanted = [
        "Sub-domain: Hardware",
        "Cause: GPU fell off the bus",
        "gpu-01",
        "4242",
        "4.0 GPU-hours lost",
        "8.0 GPU-hours of downtime",
        "0000:4c:00",
        "1650001",
    ]
    wanted += [
        "NVRM: Xid (PCI:0000:4c:00): 79",
        "2026-03-02 01:39:00 UTC",
        "gpu-01 came back",
        "Record the fix",
        ADDRESS,
    ]
    assert [words for words in wanted if words not in text] == []
    assert "1650002" not in text


def test_hostile_text_stays_text_in_markdown(hostile):
    text = written(as_markdown, hostile)

    html = MarkdownIt("commonmark", {"html": True}).enable(["table", "strikethrough"]).render(text)

    assert set(re.findall(r"<(\w+)", html)) <= {
        *["h2", "h3", "p", "ul", "li", "a", "table", "thead", "tbody", "tr", "th", "td", "pre", "code"]
    }
    assert (html.count("<a "), html.count("<h2"), "&lt;script&gt;" in html) == (1, 1, True)
    assert not {word for word in (SECRET, "\x1b") if word in text}


def test_hostile_text_stays_text_in_jira(hostile):
    text = written(as_jira, hostile)

    pieces = re.split(r"(?i)(?<!\\)\{noformat\}", text)
    prose = "".join(pieces[::2]).replace(f"[Open it in Firstfault|{ADDRESS}]", "")

    assert len(pieces) == 1 + 2 * 2  # the root line and the note
    assert not re.search(r"(?<!\\)[{\[!~]|(?<!^)(?<!\\)\*|<", prose, re.MULTILINE)
    assert not {word for word in (SECRET, "\x1b") if word in text}


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("gpu-01 bad_riser", "gpu-01 bad_riser"),
        ("-gone- _it_ ??c??", r"\-gone\- \_it\_ \?\?c\?\?"),
        ("h1. Loud", "h1&#46; Loud"),
        (r"a\{x} &lt; a|b", r"a&#92;\{x\} &#38;lt; a&#124;b"),
        ("f(x) :) (y)", r"f\(x) \:) \(y)"),
    ],
)
def test_jiras_escapes(text, escaped):
    assert escape_jira(text) == escaped


def test_the_largest_ticket_fits_jiras_limit_and_says_what_it_left_out(send, cluster, rita):
    files = {}
    for task in range(70):
        files |= job(f"9_{task}", 100, name="\\" * 300 + "\U0001f525" * 100)
    send(cluster, {"sacct.txt": "".join(text.split("\n", bool(n))[-1] for n, text in enumerate(files.values()))})
    for _ in range(3):
        add_note(rita, incident_of("9_0"), "{" * 20_000)

    text = written(as_jira, incident_of("9_0"))

    assert MAX_TICKET_LENGTH / 4 < length_in_jira(text) <= MAX_TICKET_LENGTH
    assert (ADDRESS in text, "70 job attempts" in text, text.count("{noformat}")) == (True, True, 6)
    assert re.search(r"And \d+ more", text)


def test_a_bundle_has_the_nodes_log_and_metrics_with_checksums_and_no_job_record(send, cluster):
    files = lost_gpu()
    files["syslog/messages"] += f"2026-03-02T11:51:00+00:00 gpu-02 kernel: token={SECRET}\n"
    files["metrics.csv"] = "time,node,metric,value\n2026-03-02T11:40:00Z,gpu-02,DCGM_FI_DEV_GPU_TEMP,91\n"
    send(cluster, files)

    bundle = bundled(incident_of(4242))

    [log] = [content for name, content in bundle.items() if name.startswith("evidence/")]
    assert log.decode().splitlines() == [f"451> {XID}", "851: 2026-03-02T11:51:00+00:00 gpu-02 kernel: token=[masked]"]
    assert b"DCGM_FI_DEV_GPU_TEMP" in bundle["metrics.csv"]
    assert b"0000:4c:00" in bundle["README.txt"]
    assert not [name for name, content in bundle.items() if b"pretrain" in content]
    sums = [f"{sha256(content).hexdigest()}  {name}" for name, content in bundle.items() if name != "SHA256SUMS"]
    assert bundle["SHA256SUMS"].decode().splitlines() == sums


def said(minute, text, node="gpu-01"):
    return f"{at(minute).isoformat()} {node} {text}\n"


def whole_text(incident):
    return "\n".join(f"{name}\n{content.decode()}" for name, content in bundled(incident).items())


def test_a_bundle_holds_that_faults_evidence_alone_and_names_no_user_or_account(send, cluster):
    syslog = [
        said(-DAY, "kernel: yesterday's news"),
        said(90, "sshd[7]: Accepted publickey for stranger from 192.0.2.1"),
        said(91, 'kernel: audit: type=1400 msg=op=login name="visitor"'),
        said(97, "kernel: pcieport 0000:40:01.1: AER: Corrected error received"),
        said(98, "kernel: NVRM: GPU Board Serial Number: 1659999", "gpu-02"),
        said(98, "kernel: nfs: /scratch/speech/annika_runs and /home/guest are slow"),
        said(99, "kernel: NVRM: Xid (PCI:0000:4c:00): 79, pid=71, name=carlas_run, GPU has fallen off the bus."),
    ]
    reports = {"gpu-01": gpu_report(at(95), "GPU-a", "1650001"), "gpu-02": gpu_report(at(95), "GPU-b", "1659999")}
    smi = "".join(f"{node}: {line}\n" for node, report in reports.items() for line in report.splitlines())
    files = {"home/annika/messages": "".join(syslog), "smi.txt": smi}
    send(cluster, files | job(1, 100, "gpu-[01-02]", user="annika") | job(2, 50, "gpu-03", account="gpu"))
    outage(cluster, "gpu-01", 110, 170, reason="Broken by dmitri")

    text = whole_text(incident_of(1))

    wanted = ["gpu-01 kernel: NVRM: Xid (PCI:0000:4c:00): 79", "AER: Corrected error", "1650001", "are slow"]
    unwanted = ["gpu-02", "1659999", "yesterday", "annika", "speech", "stranger", "visitor", "guest", "carla", "dmitri"]
    assert ([one for one in wanted if one not in text], [one for one in unwanted if one in text]) == ([], [])


def test_a_bundle_of_an_outage_does_not_quote_its_reason(cluster):
    down = outage(cluster, "gpu-01", 110, 170, reason="Broken by dmitri")

    assert "dmitri" not in whole_text(down.incident)


def test_of_the_journals_json_a_bundle_has_only_the_messages(send, cluster):
    def entry(node, program, message):
        fields = {"__REALTIME_TIMESTAMP": f"{at(99).timestamp() * 1e6:.0f}", "_HOSTNAME": node, "_CMDLINE": "su erik"}
        return json.dumps(fields | {"SYSLOG_IDENTIFIER": program, "MESSAGE": message}) + "\n"

    entries = [entry("gpu-01", "kernel", XID.partition("kernel: ")[2]), entry("gpu-01", "su", "erik is in")]
    send(cluster, job(1, 100) | {"journal.json": "".join([*entries, entry("gpu-02", "kernel", "All is well")])})

    text = whole_text(incident_of(1))

    assert ("1> 2026-03-02T01:39" in text, "erik" in text, "gpu-02" in text) == (True, False, False)


def test_of_a_large_log_a_bundle_has_the_lines_around_the_root(send, cluster, monkeypatch):
    monkeypatch.setattr("reliability.tickets.bundle.MAX_WHOLE_FILE_BYTES", 100)
    monkeypatch.setattr("reliability.tickets.bundle.CONTEXT_LINES", 1)
    chatter = said(99, "kernel: mlx5_core: link is up") * 3
    send(cluster, job(1, 100) | {"messages": chatter + said(99, XID.partition("gpu-02 ")[2]) + chatter})

    [excerpt] = [content for name, content in bundled(incident_of(1)).items() if name.startswith("evidence/")]

    assert [line.split()[0] for line in excerpt.decode().splitlines()] == ["3:", "4>", "5:"]
