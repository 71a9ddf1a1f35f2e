"""The manifests on a real API server. No kubelet runs, so a pod's command runs here, with the pod's settings."""

import base64
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.ingest.collectors.kubernetes.lab import ADMIN, DEPLOY, free_port, running_lab, until

pytestmark = pytest.mark.kubernetes

NAMESPACE = "/api/v1/namespaces/firstfault"
POD_IP = "10.1.2.3"  # only ever a Host header


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("kubernetes")) as lab:
        kubectl(lab, "create", "namespace", "ml")  # of the example job
        kubectl(lab, "apply", "--validate=strict", "--filename", DEPLOY)
        yield lab


def kubectl(lab, *words):
    options = ["--kubeconfig", lab.kubeconfig(ADMIN), "--cache-dir", lab.folder / "cache", "--warnings-as-errors"]
    result = subprocess.run(["kubectl", *options, *words], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def pods(lab, labels):
    selector = ",".join(f"{name}={value}" for name, value in labels.items())
    return lab.call("GET", f"{NAMESPACE}/pods?labelSelector={selector}")["items"]


def container_of(lab, name):
    pod, *_ = until(lambda: pods(lab, {"app.kubernetes.io/name": f"firstfault-{name}"}))
    (container,) = pod["spec"]["containers"]
    return container


def environment(lab, container, root):
    """What a kubelet would give the container, with its volumes under `root`."""

    def secret(name):
        data = lab.call("GET", f"{NAMESPACE}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    env = {}
    for source in container["envFrom"]:
        if "secretRef" in source:
            env |= secret(source["secretRef"]["name"])
        else:
            env |= lab.call("GET", f"{NAMESPACE}/configmaps/{source['configMapRef']['name']}")["data"]
    for variable in container["env"]:
        match variable:
            case {"value": value}:
                env[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], value)
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                env[variable["name"]] = secret(name)[key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}:
                env[variable["name"]] = POD_IP
    for mount in container["volumeMounts"]:
        folder = root / ("" if mount["name"] == "evidence" else container["name"]) / mount["name"]
        folder.mkdir(parents=True, exist_ok=True)
        env = {name: str(folder) if value == mount["mountPath"] else value for name, value in env.items()}
    assert all(value.startswith(str(root)) for value in env.values() if value.startswith("/")), "not on a volume"
    return {name: value for name, value in os.environ.items() if not name.startswith("DJANGO")} | env


def test_every_deployments_pods_are_admitted_as_restricted_and_name_what_exists(lab):
    deployments = lab.call("GET", "/apis/apps/v1/namespaces/firstfault/deployments")["items"]
    claims = {claim["metadata"]["name"] for claim in lab.call("GET", f"{NAMESPACE}/persistentvolumeclaims")["items"]}

    assert {one["metadata"]["name"] for one in deployments} == {"server", "worker", "collector"}
    for spec in (one["spec"] for one in deployments):
        until(lambda spec=spec: len(pods(lab, spec["selector"]["matchLabels"])) == spec["replicas"])
        volumes = spec["template"]["spec"]["volumes"]
        assert {one["persistentVolumeClaim"]["claimName"] for one in volumes if "emptyDir" not in one} <= claims
    careless = {"metadata": {"name": "careless"}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    assert "violates PodSecurity" in lab.http.post(f"{NAMESPACE}/pods", json=careless).text


def test_the_ingress_leads_to_the_web_servers_alone(lab):
    (ingress,) = lab.call("GET", "/apis/networking.k8s.io/v1/namespaces/firstfault/ingresses")["items"]
    (rule,) = ingress["spec"]["rules"]
    backend = rule["http"]["paths"][0]["backend"]["service"]
    service = lab.call("GET", f"{NAMESPACE}/services/{backend['name']}")["spec"]
    (port,) = (port for port in service["ports"] if port["name"] == backend["port"]["name"])
    server = container_of(lab, "server")

    assert {pod["spec"]["containers"][0]["name"] for pod in pods(lab, service["selector"])} == {"server"}
    assert {one["name"]: one["containerPort"] for one in server["ports"]}[port["targetPort"]] == 8000
    assert lab.call("GET", f"{NAMESPACE}/configmaps/server")["data"]["FIRSTFAULT_BASE_URL"] == f"https://{rule['host']}"


def test_the_pods_commands_pass_their_probes_and_diagnose_an_upload_together(lab, tmp_path):
    secrets = {"DATABASE_URL": f"sqlite:///{tmp_path}/shared.sqlite3", "SECRET_KEY": "k" * 64}
    literals = (f"--from-literal=FIRSTFAULT_{name}={value}" for name, value in secrets.items())
    kubectl(lab, "--namespace", "firstfault", "create", "secret", "generic", "server", *literals)
    server, address = container_of(lab, "server"), f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "webapp.cli"]

    with ExitStack() as stack:

        def start(container):
            assert container["command"][0] == "firstfault"
            words = [word.replace("0.0.0.0:8000", address) for word in container["command"][1:]]
            env = environment(lab, container, tmp_path)
            process = subprocess.Popen([*command, *words], env=env, cwd=DEPLOY.parents[1], start_new_session=True)
            stack.enter_context(process)
            stack.callback(kill_group, process.pid)
            return process

        processes = [start(server)]
        web = stack.enter_context(httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=120))
        as_kubelet = {"Host": f"{POD_IP}:8000"}
        for probe in ("startupProbe", "readinessProbe"):
            until(lambda probe=probe: web.get(server[probe]["httpGet"]["path"], headers=as_kubelet).is_success, 120)
        processes.append(start(container_of(lab, "worker")))
        create = [*command, "token", "create", "check", "--role", "admin"]
        token = subprocess.check_output(
            create, env=environment(lab, server, tmp_path), cwd=DEPLOY.parents[1], text=True
        )
        web.headers = {"Authorization": f"Bearer {token.strip()}"}
        scrapes = [web.get("/metrics", headers={"Host": host}) for host in (f"{POD_IP}:8000", "server.firstfault.svc")]
        web.headers.update({"Host": "firstfault.example.org", "X-Forwarded-Proto": "https"})
        log = b"Traceback (most recent call last):\n  File \"a.py\", line 1\nKeyError: 'labels'\n"
        web.post("/api/v1/clusters/eu/uploads/", files={"file": ("slurm-7.out", log)}).raise_for_status()
        (attempt,) = until(lambda: web.get("/api/v1/attempts/").json()["results"], 120)
        for process in processes:
            process.terminate()

        assert [process.wait(60) for process in processes] == [0, 0]
    assert [scrape.status_code for scrape in scrapes] == [200, 200]
    assert attempt["job"] == "7"


def kill_group(leader):
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
