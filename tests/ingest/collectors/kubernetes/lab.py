"""A real API server with its controllers, on loopback. The kubelets and the other operators are played by hand."""

import json
import socket
import ssl
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx
import yaml

from tests.ingest.collectors.kubernetes.kubelet import log_answer

DEPLOY = Path(__file__).parents[4] / "deploy" / "kubernetes"
PODS, JOBS = "/api/v1/namespaces/ml/pods", "/apis/batch/v1/namespaces/ml/jobs"
ADMIN = "admin-token"


def stamp():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def condition(type, reason="", message="", status="True"):
    return {"type": type, "status": status, "reason": reason, "message": message, "lastTransitionTime": stamp()}


def until(check, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError):
            if found := check():
                return found
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def running_lab(folder):
    certificate = (
        "req -x509 -newkey rsa:2048 -nodes -keyout key -out crt -subj /CN=lab -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True, capture_output=True)
    (folder / "tokens").write_text(f"{ADMIN},admin,admin,system:masters\n")
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    with ExitStack() as stack:

        def start(command):
            log = stack.enter_context((folder / f"{command.split()[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)

        start(
            f"etcd --unsafe-no-fsync --listen-client-urls {etcd} --advertise-client-urls {etcd}"
            f" --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
        )
        start(
            f"kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --secure-port {port}"
            " --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24"
            " --tls-cert-file crt --tls-private-key-file key --token-auth-file tokens --authorization-mode RBAC"
            " --service-account-key-file key --service-account-signing-key-file key --service-account-issuer lab"
            " --disable-admission-plugins ServiceAccount --kubelet-preferred-address-types InternalIP"
        )
        lab = Lab(folder, f"https://127.0.0.1:{port}")
        stack.callback(lab.kubelet.shutdown)
        until(lambda: lab.http.get("/readyz").is_success, 180)
        start(
            f"kube-controller-manager --kubeconfig {lab.kubeconfig(ADMIN)} --secure-port 0 --leader-elect=false"
            " --controllers job-controller,garbage-collector-controller,deployment-controller,replicaset-controller"
        )
        yield lab


class Lab:
    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        trust = ssl.create_default_context(cafile=folder / "crt")
        headers = {"Authorization": f"Bearer {ADMIN}"}
        self.http = httpx.Client(base_url=url, headers=headers, verify=trust, trust_env=False, timeout=30)
        self.logs = defaultdict(lambda: [[]])  # by pod: the lines of each of its container's lives
        self.kubelet = ThreadingHTTPServer(("127.0.0.1", 0), Kubelet)
        secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        secure.load_cert_chain(folder / "crt", folder / "key")
        self.kubelet.socket, self.kubelet.logs = secure.wrap_socket(self.kubelet.socket, server_side=True), self.logs
        threading.Thread(target=self.kubelet.serve_forever, daemon=True).start()

    def kubeconfig(self, token):
        path = self.folder / f"kubeconfig-{len(token)}"
        cluster = {"server": self.url, "certificate-authority": str(self.folder / "crt")}
        path.write_text(json.dumps(kubeconfig(cluster, token)))
        return path

    def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self.http.request(method, path, json=body, headers={"Content-Type": kind})
        assert answer.is_success, answer.text
        return answer.json()

    def apply(self, manifest):
        for one in yaml.safe_load_all((DEPLOY / manifest).read_text()):
            group = "/api/v1" if one["apiVersion"] == "v1" else f"/apis/{one['apiVersion']}"
            scope = f"/namespaces/{namespace}" if (namespace := one["metadata"].get("namespace")) else ""
            path = f"{group}{scope}/{one['kind'].lower()}s".replace("ys", "ies")
            answer = self.http.post(path, json=one, params={"fieldValidation": "Strict"})
            assert (answer.status_code, answer.headers.get("Warning")) == (201, None), answer.text

    def collectors_kubeconfig(self):
        token = self.call("POST", "/api/v1/namespaces/firstfault/serviceaccounts/collector/token", {})
        return self.kubeconfig(token["status"]["token"])

    def define(self, group, version, kind):
        """A custom resource that takes any fields. Returns its path."""
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        self.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        path = f"/apis/{group}/{version}/namespaces/ml/{plural}"
        until(lambda: self.http.get(path).is_success)
        return path

    def add_node(self, name, gpus, **labels):
        status = {
            "capacity": {"nvidia.com/gpu": str(gpus)},
            "conditions": [condition("Ready", "KubeletReady")],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet.server_port}},
        }
        self.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})

    def new_pods(self, job, count):
        def waiting():
            pods = self.call("GET", f"{PODS}?labelSelector=job-name={job}&fieldSelector=spec.nodeName=")["items"]
            return len(pods) == count and sorted(pod["metadata"]["name"] for pod in pods)

        return until(waiting)

    def start(self, pod, node):
        self.call("POST", f"{PODS}/{pod}/binding", {"metadata": {"name": pod}, "target": {"name": node}})
        self.set_container(pod, "Running", {"running": {"startedAt": stamp()}}, startTime=stamp())

    def prints(self, pod, *lines):
        self.logs[pod][-1] += [(datetime.now(UTC), line) for line in lines]

    def exits(self, pod, code, reason="Error", **status):
        ended = {"terminated": self._ended(pod, code, reason)}
        self.set_container(pod, "Failed" if code else "Succeeded", ended, **status)

    def restarts(self, pod, code, reason):
        last = {"terminated": self._ended(pod, code, reason)}
        time.sleep(1)
        self.logs[pod].append([])
        self.set_container(pod, "Running", {"running": {"startedAt": stamp()}}, {"lastState": last, "restartCount": 1})

    def is_deleted(self, pod):
        """The kubelet's part, once the pod has been asked to stop."""
        until(lambda: self.call("GET", f"{PODS}/{pod}")["metadata"].get("deletionTimestamp"))
        if self.call("GET", f"{PODS}/{pod}")["status"]["phase"] == "Running":
            self.prints(pod, "Received Signals.SIGTERM death signal, shutting down workers")
            self.exits(pod, 143)
        self.http.delete(f"{PODS}/{pod}?gracePeriodSeconds=0")
        until(lambda: self.http.get(f"{PODS}/{pod}").status_code == 404)

    def set_container(self, pod, phase, state, more=None, **status):
        container = self._container(pod) | {"state": state} | (more or {})
        self.call(
            "PATCH", f"{PODS}/{pod}/status", {"status": {"phase": phase, "containerStatuses": [container], **status}}
        )

    def _container(self, pod):
        new = {"name": "trainer", "image": "train", "imageID": "", "ready": False, "restartCount": 0}
        return self.call("GET", f"{PODS}/{pod}")["status"].get("containerStatuses", [new])[0]

    def _ended(self, pod, code, reason):
        started = self._container(pod)["state"]["running"]["startedAt"]
        return {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": stamp()}


class Kubelet(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query, lives = dict(parse_qsl(address.query)), self.server.logs[address.path.split("/")[3]]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(log_answer(lives[-2 if query.get("previous") == "true" else -1], query))

    def log_message(self, *arguments):
        pass


def kubeconfig(cluster, token):
    return {
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "lab", "user": {"token": token}}],
    }
