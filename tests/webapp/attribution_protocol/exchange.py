import json

AT_0859 = 1767603540 * 10**9
XID = "kernel: NVRM: Xid (PCI:0000:3b:00): 149, (0x00400011 0x00000000)"


def workload(cluster="lab", **changes):
    fields = {
        "id": "7001",
        "type": "slurm",
        "scheduler": "slurm",
        "status": "FAILED",
        "timezone": "UTC",
        "job_start_time": "2026-01-05T08:00:00Z",
        "job_end_time": "2026-01-05T09:00:00Z",
        "nodes": {"gpu-a": [0, 1], "gpu-b": [2, 3]},
        "name": "pretrain",
        "username": "sam",
        "framework": "pytorch",
    }
    return {
        "workload": fields | changes,
        "metadata": {"cluster": cluster, "agent": "demo", "tenant": "t1", "ruleset": "default"},
    }


def entry(body, *hosts, seconds=0):
    timed = {} if seconds is None else {"ts": AT_0859 + seconds * 10**9}
    return {"body": body, "resources": [{"kind": "node", "hostname": host} for host in hosts], **timed}


def observation(source, entries, start=None, end=None):
    return {"context": {"source": source, "time_interval": {"start": start, "end": end}}, "body": json.dumps(entries)}


def post(client, path, body):
    return client.post(path, body, content_type="application/json")


class Session:
    def __init__(self, client, base="/v2", **changes):
        self.client = client
        self.created = post(client, f"{base}/attributor", workload(**changes))
        assert self.created.status_code == 201, self.created.content
        self.id = self.created.json()["attributor_id"]
        self.path = f"{base}/attributor/{self.id}"

    def post(self, body):
        return post(self.client, f"{self.path}/observation", body)

    def observe(self, source, *entries, **interval):
        return self.post(observation(source, entries, **interval))

    def fetch(self, **query):
        return self.client.get(f"{self.path}/attribution", query)

    def verdict(self):
        return self.fetch().json()["verdict"]
