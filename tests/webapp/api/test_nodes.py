import jsonschema
import pytest

from ingest.models import Node
from ingest.outbox.inline import run_due_tasks
from reliability.models import Outage
from tests.ingest.node_files import gpu_report
from tests.reliability.outages.given import at, outages, table
from tests.webapp.pages.evidence import lost_gpu
from tests.webapp.people import signed_in, with_token


@pytest.fixture
def fleet(cluster, send):
    inventory = "node,gpus,rack\ngpu-[01-03],4,r1\n"
    return send(cluster, {"nodes.csv": inventory, "outages.csv": table((1, 2, "CHG-7"), (5, None, "Fan"))})


def post(client, path, **body):
    return client.post(f"/api/v1/{path}/", body, "application/json")


def names(client, query):
    return [node["name"] for node in client.get(f"/api/v1/nodes/?{query}").json()["results"]]


def test_nodes_are_found_by_status_and_by_host_list(fleet, admin):
    assert names(admin, "cluster=alpha&status=fault") == ["gpu-01"]
    assert names(admin, "q=gpu-[02-09]&rack=r1") == ["gpu-02", "gpu-03"]


def test_every_answer_about_a_node_fits_the_schema(fleet, cluster, send, admin):
    send(cluster, {**lost_gpu(), "gpu-02/nvidia-smi.txt": gpu_report(at(0), "GPU-aa11")})
    schema, ids = (
        admin.get("/api/v1/schema/").json(),
        {"nodes": Node.objects.get(name="gpu-02"), "outages": Outage.objects.last()},
    )
    answers = {}
    for path in ("nodes/{id}", "nodes/{id}/history", "nodes/{id}/gpus", "outages/{id}", "outages/{id}/records"):
        address = f"/api/v1/{path}/"
        answers[path] = admin.get(address.format(id=ids[path.partition("/")[0]].pk)).json()
        content = schema["paths"][address]["get"]["responses"]["200"]["content"]
        jsonschema.validate(answers[path], content["application/json"]["schema"] | schema)

    assert [job["part"] for job in answers["nodes/{id}/history"]["jobs"]] == ["at_fault"]
    assert [record["line"] for record in answers["outages/{id}/records"]] == [3]


def test_a_reviewer_adds_corrects_reclassifies_and_withdraws(fleet):
    reviewer = with_token("reviewer")
    added = post(reviewer, "outages", cluster="alpha", nodes="gpu-[02-03]", start=at(3), reason="PDU tripped")
    ids = [outage["id"] for outage in added.json()]
    post(reviewer, "outages/correct", ids=ids, end=at(4), reason="Power is back.")
    classed = post(reviewer, "outages/reclassify", ids=ids[:1], kind="planned", reason="It was a drill.")

    assert (added.status_code, classed.json()[0]["overridden"]) == (201, True)
    assert outages()[2:] == [(3, 4, "planned"), (3, 4, "fault")]
    assert post(reviewer, "outages/withdraw", ids=ids, reason="Another cluster.").json() == []


def test_a_pattern_is_added_changed_and_deleted(fleet, admin):
    added = post(admin, "reason-patterns", cluster="alpha", pattern="^chg", kind="planned")
    address = f"/api/v1/reason-patterns/{added.json()['id']}/"
    kinds = []
    for change in (
        lambda: None,
        lambda: admin.patch(address, {"kind": "neither"}, "application/json"),
        lambda: admin.delete(address),
    ):
        change()
        run_due_tasks()
        kinds.append(outages()[0][2])

    assert kinds == ["planned", "neither", "fault"]


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("outages", {"nodes": "gpu-[01", "start": at(1)}, "unmatched bracket"),
        ("outages", {"nodes": "gpu-01", "start": "0001-01-02T00:00:00Z"}, "Check the year"),
        ("outages/correct", {"ids": [1]}, "Nothing would change"),
        ("outages/reclassify", {"ids": [1], "kind": "fault", "sub_domain": "luck"}, "one of hardware"),
        ("reason-patterns", {"pattern": "(?<=a)b", "kind": "fault"}, "not valid"),
        ("reason-patterns", {"pattern": "a"}, "Say what a match means"),
    ],
)
def test_a_bad_change_is_refused_with_its_cause(fleet, admin, path, body, words):
    body = body if "ids" in body else body | {"cluster": "alpha"}
    answer = post(admin, path, **body if "pattern" in body else body | {"reason": "Why"})

    assert (answer.status_code, words in answer.text) == (400, True)


def test_a_viewer_only_reads_and_a_limited_one_does_not_even_that(fleet):
    viewer, limited = with_token("viewer"), signed_in("viewer", slurm_accounts=["speech"])
    lists = ["nodes", "outages", "reason-patterns", "clusters/alpha/map"]

    assert {viewer.get(f"/api/v1/{path}/").status_code for path in lists} == {200}
    assert {limited.get(f"/api/v1/{path}/").status_code for path in lists} == {403}
    assert {post(viewer, path).status_code for path in ("outages", "outages/withdraw", "reason-patterns")} == {403}
