import re
from html import unescape

from ingest.models import Attempt
from tests.webapp.pages.evidence import ROOT_LINE, XID, job_address, lost_gpu, record, sacct, traceback


def test_the_verdict_comes_before_the_evidence(viewer, cluster, send):
    send(cluster, lost_gpu())
    answer = Attempt.objects.get().diagnosis.answer

    page = unescape(viewer.get(job_address()).text).partition('aria-label="Verdict"')[2]

    assert (answer.sub_domain, answer.nodes) == ("hardware", ("gpu-02",))
    assert page.index(answer.summary) < page.index(answer.action) < page.index(answer.evidence[0].text)


def test_each_evidence_line_opens_the_log_at_that_line(viewer, cluster, send):
    send(cluster, lost_gpu())
    links = re.findall(r'<a class="quote" href="([^"]+)"', viewer.get(job_address()).text)

    logs = [viewer.get(unescape(link)).context for link in links]
    opened = [next(row for row in log["rows"] if row.line.number == log["current"]) for log in logs]

    assert (opened[0].line.number, opened[0].line.text, opened[0].citation.role) == (ROOT_LINE, XID, "root")
    assert any("Watchdog caught" in row.line.text and row.citation.count == 7 for row in opened[1:])


def test_the_chain_leads_from_the_root_to_its_symptoms(viewer, cluster, send):
    send(cluster, lost_gpu())

    (root,) = viewer.get(job_address()).context["trail"].chain

    assert root.item.citation.node == "gpu-02"
    assert (7, "10 min") in [(effect.count, effect.delay) for effect in root.effects]


def test_late_evidence_leaves_the_earlier_diagnosis_readable_and_says_what_changed(viewer, cluster, send):
    files = lost_gpu()
    late = {"syslog/messages": files.pop("syslog/messages")}
    send(cluster, files)
    send(cluster, late)

    newest, first = viewer.get(job_address()).context["revisions"]
    earlier = viewer.get(f"{job_address()}?diagnosis={first.diagnosis.pk}")

    assert any(change.endswith("→ Hardware") for change in newest.changes)
    assert "This is an earlier diagnosis" in earlier.text
    assert earlier.context["answer"].sub_domain != "hardware"


def test_another_attempts_diagnosis_cannot_be_asked_for(viewer, cluster, send):
    send(cluster, {"sacct.txt": sacct(record(1), record(2))})

    for wanted in (Attempt.objects.get(job="2").diagnosis_id, "latest", 10**30):
        assert viewer.get(f"{job_address(1)}?diagnosis={wanted}").status_code == 404


def test_a_job_known_from_its_output_alone_says_so(viewer, cluster, send):
    send(cluster, {"slurm-4242.out": traceback("KeyError: 'position_ids'")})

    assert "No scheduler record yet" in viewer.get(job_address()).text


def test_an_attempt_without_a_diagnosis_waits_for_it(viewer, cluster, send):
    send(cluster, {"sacct.txt": sacct(record())})
    Attempt.objects.update(diagnosis=None, sub_domain="")

    assert "Not diagnosed yet" in viewer.get(job_address()).text


def test_a_verdict_stays_readable_while_the_sites_rules_are_broken(viewer, cluster, send, settings, tmp_path):
    send(cluster, lost_gpu())
    (tmp_path / "site.toml").write_text("[[rule")
    settings.RULES_DIR = tmp_path

    assert "fallen off the bus" in viewer.get(job_address()).text
