"""The demo's tracker. It sends nothing anywhere, and agrees with whatever it is told."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from reliability.models import Ticket
from reliability.tickets.markup import TicketBlock
from reliability.trackers.client import PAGE_SIZE, Issue, TrackerClient


class Simulated(TrackerClient):
    def api_url(self) -> str:
        return self.tracker.url

    def check(self) -> str:
        return "It is simulated, so nothing is sent."

    def write(self, blocks: Sequence[TicketBlock]) -> str:
        return ""

    def create(self, title: str, body: Any) -> Issue:
        return self._issue(self.tracker.tickets.exclude(remote_id="").count() + 1, closed=False)

    def read(self, ticket: Ticket) -> Issue:
        return self._issue(int(ticket.remote_id), ticket.closed)

    def newest_first(self, page_size: int = PAGE_SIZE) -> Iterator[Issue]:
        return iter(())

    def changed_since(self, since: datetime) -> Iterator[Issue]:
        return iter(())

    def set_closed(self, issue_id: str, closed: bool, *, fixed: bool) -> None:
        pass

    def comment(self, issue_id: str, body: Any) -> None:
        pass

    def comments(self, issue_id: str) -> Iterator[str]:
        return iter(())

    def _issue(self, number: int, closed: bool) -> Issue:
        key = f"{self.tracker.project}-{number}"
        return Issue(str(number), number, key, f"{self.tracker.url}/browse/{key}", closed, "")
