"""What each kind of feed is called, and what to check when one has stopped."""

from typing import NamedTuple

from ingest.models import Feed


class FeedKind(NamedTuple):
    name: str
    brings: str  # what is missing while it is stopped
    check: str  # {host} is where it runs
    command: str = ""  # never holds text that a feed has sent, since people paste it into a shell
    unknown_host: str = "its host"


class FeedAdvice(NamedTuple):
    check: str
    command: str

    def __str__(self) -> str:
        return f"{self.check} Run: {self.command}" if self.command else self.check


_RUNS = "is running and can reach this server"
_SOURCE = "is up, and that its address and credentials under Settings, Sources are right."
KINDS = {
    "slurm": FeedKind(
        "Slurm collector",
        "job records, job output and node states",
        f"On {{host}}, check that the Slurm collector {_RUNS}, and that sacct and sinfo answer.",
        "systemctl status firstfault-slurm",
        "the login node",
    ),
    "node": FeedKind(
        "Node collector",
        "this node's kernel log and GPU health checks",
        f"Check that {{host}} is up, and that its node collector {_RUNS}.",
        "systemctl status firstfault-node",
        "the node",
    ),
    "kubernetes": FeedKind(
        "Kubernetes collector",
        "jobs, pod logs and node states",
        f"Check that the collector's pod, last seen as {{host}}, {_RUNS} and the Kubernetes API.",
        "kubectl -n firstfault logs deployment/collector",
        "an unnamed pod",
    ),
    "lines": FeedKind(
        "Log shipper",
        "the nodes' system logs",
        f"On {{host}}, check that Vector or Fluent Bit {_RUNS}, and that its token has not been revoked.",
        "systemctl status vector fluent-bit",
        "the nodes whose logs are missing",
    ),
    "otlp": FeedKind(
        "OpenTelemetry",
        "the logs or metrics that your OpenTelemetry collectors send",
        "On {host}, compare the OpenTelemetry collector's configuration with deploy/opentelemetry/collector.yaml.",
        "journalctl -u otelcol-contrib",
        "the hosts that send",
    ),
    "checks": FeedKind(
        "Node checks", "the reports of `firstfault check`", "On {host}, read what `firstfault check` printed."
    ),
    "prometheus": FeedKind("Prometheus source", "GPU and node metrics", f"Check that Prometheus on {{host}} {_SOURCE}"),
    "loki": FeedKind("Loki source", "the nodes' system logs", f"Check that Loki on {{host}} {_SOURCE}"),
}
OTHER_KIND = FeedKind("Custom feed", "the data that it sends", f"On {{host}}, check that the sending program {_RUNS}.")


def kind_of(feed: Feed) -> FeedKind:
    return KINDS.get(feed.kind, OTHER_KIND)


def advice_for(feed: Feed) -> FeedAdvice:
    """The commands fit the examples in deploy/."""
    kind = kind_of(feed)
    return FeedAdvice(kind.check.format(host=feed.host or kind.unknown_host), kind.command)
