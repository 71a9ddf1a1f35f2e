"""The loop that runs a collector: it polls, spools the results, sends them to the server, and drains nodes."""

import gzip
import logging
import socket
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import TypeVar
from urllib.parse import quote

import httpx
import msgspec

from ingest.collectors.messages import (
    ActionOrder,
    ActionOrders,
    ActionResult,
    ActionResults,
    FeedBatch,
    FeedMessage,
    FeedReceipt,
    FeedStatus,
)
from ingest.collectors.poll_cycle import PollCycle, rewind_log
from ingest.collectors.state import CollectorState

Reply = TypeVar("Reply")
TIMEOUT = httpx.Timeout(120, connect=5)
# Advice for error responses that do not come from Firstfault's API, such as a proxy's.
_ADVICE_BY_STATUS = {
    400: "If --server is right, add its host name to FIRSTFAULT_ALLOWED_HOSTS on the server.",
    413: "Let the proxy in front of it pass bodies of 96 MiB.",
    **dict.fromkeys((502, 503, 504), "The proxy cannot reach Firstfault."),
}
_CERTIFICATE_ADVICE = " Set SSL_CERT_FILE to a copy of the server's certificate, and use a host name that it lists."

logger = logging.getLogger(__name__)

# Drains or returns a node. It returns what it did, or None while it is still working, and raises ActionError on a
# failure. It may be given the same order again.
ActionHandler = Callable[[ActionOrder], str | None]

MAX_ERRORS = 20


class ServerUnavailableError(Exception):
    """The server accepted nothing, and the same message may be sent again later."""


class ServerRefusedError(ServerUnavailableError):
    """Sending the message again will not help until a person has changed a setting."""


class ActionError(Exception):
    pass


class _ErrorBody(msgspec.Struct):
    detail: str


@dataclass
class Collector:
    kind: str
    collect: Callable[[PollCycle], None]  # if this raises, the read positions stay where they were
    timezone: str = ""
    heartbeat_seconds: float = 60  # with nothing to send, the collector makes contact this often
    handle_action: ActionHandler | None = None  # with --allow-actions
    write_comments: Callable[["ServerClient"], None] | None = None  # with --write-comments


class ServerClient:
    """An HTTP client for one cluster's part of the API. In tests, `transport` stands in for the network."""

    def __init__(
        self,
        url: str,
        cluster: str,
        token: str,
        transport: httpx.BaseTransport | None = None,
        timeout: httpx.Timeout | float = TIMEOUT,
    ) -> None:
        self.url, self.cluster = url.rstrip("/"), cluster
        self._api = httpx.Client(
            base_url=f"{self.url}/api/v1/clusters/{quote(cluster, safe='')}/",
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=timeout,
            transport=transport,
        )

    def get(self, address: str, query: Mapping[str, str | int | bool], reply_type: type[Reply]) -> Reply:
        return self._send(self._api.build_request("GET", address, params=query), reply_type)

    def post(self, address: str, body: object, reply_type: type[Reply]) -> Reply:
        content, headers = msgspec.json.encode(body), {}
        if len(content) > 4096:
            content, headers = gzip.compress(content, 1), {"Content-Encoding": "gzip"}
        return self._send(self._api.build_request("POST", address, content=content, headers=headers), reply_type)

    def _send(self, request: httpx.Request, reply_type: type[Reply]) -> Reply:
        try:
            response = self._api.send(request)
        except httpx.HTTPError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            advice = _CERTIFICATE_ADVICE if "CERTIFICATE_VERIFY_FAILED" in cause else ""
            raise ServerUnavailableError(f"Cannot reach {self.url}: {cause}.{advice}") from error
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=reply_type)
            cause = msgspec.json.decode(response.content, type=_ErrorBody).detail
        except msgspec.DecodeError:
            cause = _ADVICE_BY_STATUS.get(response.status_code, "Check that --server is the address of Firstfault.")
        temporary = response.is_server_error or response.status_code in (408, 429)
        kind = ServerUnavailableError if temporary else ServerRefusedError
        raise kind(f"{self.url} answered {response.status_code} {response.reason_phrase}. {cause}")


@dataclass
class CollectorLoop:
    collector: Collector
    server: ServerClient
    state: CollectorState
    name: str
    interval: float | None  # None to run once
    spool_bytes: int = 2**30
    clock: Callable[[], datetime] = lambda: datetime.now(UTC)
    stopping: threading.Event = field(default_factory=threading.Event)
    errors: list[str] = field(default_factory=list)  # of the last cycle
    _errors_sent: list[str] = field(default_factory=list)
    _server_error: str = ""
    _server_is_busy: bool = False
    _last_contact: datetime | None = None

    def run(self) -> None:
        """Poll until stopped.

        Raises ServerUnavailableError when run only once, or if the very first contact is refused.
        """
        while not self.stopping.is_set():
            full = self.state.backlog() >= self.spool_bytes
            cycle = self._collect(full)
            more = cycle.unfinished or cycle.bytes_left <= 0
            try:
                more = self._deliver(cycle) or more or full
            except ServerUnavailableError as error:
                if self.interval is None or (
                    isinstance(error, ServerRefusedError) and not self._last_contact and not self._server_error
                ):
                    raise
                if str(error) != self._server_error:
                    logger.warning("%s What is collected is kept until it is back.", error)
                self._server_error = str(error)
            if not more:
                if self.interval is None:
                    return
                self.stopping.wait(self.interval)

    def _collect(self, full: bool) -> PollCycle:
        cycle = PollCycle(self.state, self.clock())
        cycle.server_is_busy = self._server_is_busy and self.interval is not None
        if full:
            cycle.errors.append("The spool is full, so collecting waits for the server. Raise --spool-size.")
        else:
            try:
                self.collector.collect(cycle)
                for batch in cycle.batches():
                    self.state.spool(batch)
                self.state.commit()
            except Exception as error:
                self.state.rollback()
                cycle = PollCycle(self.state, cycle.now)
                cycle.errors.append(f"The round failed: {type(error).__name__}: {error}")
                logger.debug("The round failed.", exc_info=True)
        for problem in cycle.errors:
            if problem not in self.errors:
                logger.error("%s", problem)
        self.errors = cycle.errors[:MAX_ERRORS]
        return cycle

    def _deliver(self, cycle: PollCycle) -> bool:
        """Send the spool, and carry out node actions. Returns True if the server asked for some bytes again."""
        backlog, rewound = self.state.backlog(), False
        has_news = bool(backlog or self._server_is_busy or cycle.watched()) or self.errors != self._errors_sent
        heartbeat = timedelta(seconds=self.collector.heartbeat_seconds)
        if not backlog and (has_news or not self._last_contact or cycle.now - self._last_contact >= heartbeat):
            self._send(FeedBatch(), 0, cycle)
        while not self.stopping.is_set() and (spooled := self.state.oldest()):
            backlog -= spooled.size
            receipt = self._send(spooled.batch, backlog, None if backlog or rewound else cycle)
            for chunk in spooled.batch.pieces:
                if chunk.key in receipt.offsets:
                    rewind_log(self.state, chunk, receipt.offsets[chunk.key])
                    rewound = True
            self.state.delivered(spooled)
            self.state.commit()
        if self.collector.handle_action and not self.stopping.is_set():
            _perform_actions(self.server, self.name, self.collector.handle_action)
        if self.collector.write_comments and not self.stopping.is_set():
            self.collector.write_comments(self.server)
        return rewound

    def _send(self, batch: FeedBatch, backlog: int, finished_cycle: PollCycle | None) -> FeedReceipt:
        status = FeedStatus(
            kind=self.collector.kind,
            host=socket.gethostname(),
            timezone=self.collector.timezone,
            next_contact_seconds=self.interval and max(self.interval, self.collector.heartbeat_seconds),
            backlog_bytes=backlog,
            errors=self.errors,
            acts=self.collector.handle_action is not None,
            watching=finished_cycle.watched() if finished_cycle else None,
        )
        receipt = self.server.post(f"feeds/{self.name}/", FeedMessage(status, batch), FeedReceipt)
        if self._server_error:
            logger.info("%s is back.", self.server.url)
        self._server_error, self._last_contact, self._errors_sent = "", self.clock(), self.errors
        self._server_is_busy = receipt.busy
        return receipt


def _perform_actions(server: ServerClient, feed: str, handle_action: ActionHandler) -> None:
    address = f"feeds/{feed}/actions/"
    orders = server.post(address, ActionResults([]), ActionOrders).orders
    if results := [result for order in orders if (result := _perform_action(order, handle_action))]:
        server.post(address, ActionResults(results), ActionOrders)


def _perform_action(order: ActionOrder, handle_action: ActionHandler) -> ActionResult | None:
    try:
        if order.kind not in ("drain", "return"):
            raise ActionError(f"This collector does not know how to {order.kind}. Upgrade it.")
        detail = handle_action(order)
    except ActionError as error:
        logger.error("The %s of %r failed: %s", order.kind, order.node, error)
        return ActionResult(order.id, False, str(error))
    if detail is None:
        return None
    logger.info("The %s of %r: %s", order.kind, order.node, detail)
    return ActionResult(order.id, True, detail)
