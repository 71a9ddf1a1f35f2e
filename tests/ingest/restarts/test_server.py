import httpx
import msgspec
import pytest

from attribution.diagnosis import Recovery
from attribution.enums import Outcome, SubDomain
from ingest.restarts import server
from ingest.restarts.messages import Advice, AttemptKey, AttemptStatus
from ingest.restarts.server import RecoveryClient, ServerError

PENDING = AttemptStatus()


def verdict(*exclude):
    recovery = Recovery(exclude=exclude)
    return AttemptStatus(Advice(outcome=Outcome.FAILED, sub_domain=SubDomain.AMBIGUOUS, summary="", recovery=recovery))


@pytest.fixture
def ask(monkeypatch):
    """The server gives one answer a second, and then repeats its last. `ask.now` is the time that was waited."""

    def ask(*answers):
        def answer(client, request):
            given = answers[min(ask.now, len(answers) - 1)]
            return (
                httpx.Response(given)
                if isinstance(given, int)
                else httpx.Response(200, content=msgspec.json.encode(given))
            )

        monkeypatch.setattr(httpx.Client, "send", answer)
        return RecoveryClient("http://127.0.0.1", "ff_1").await_advice(AttemptKey(1), 90, 15, lambda: False)

    class Clock:
        def monotonic(self):
            return ask.now

        def sleep(self, seconds):
            ask.now += seconds

    ask.now = 0
    monkeypatch.setattr(server, "time", Clock())
    return ask


def test_a_nodes_late_log_overturns_the_first_verdict(ask):
    advice = ask(PENDING, 502, verdict(), verdict(), verdict("gpu-2"))

    assert (advice.recovery.exclude, ask.now) == (("gpu-2",), 4)


def test_a_verdict_that_names_no_node_is_taken_once_it_has_settled(ask):
    assert (ask(PENDING, verdict()), ask.now) == (verdict().advice, 16)


@pytest.mark.parametrize(
    ("answer", "words", "waited"),
    [(PENDING, "no verdict within 90", 90), (503, "HTTP 503", 10), (401, "refused the token", 0), ("x", "not a", 0)],
)
def test_the_wait_is_bounded(ask, answer, words, waited):
    with pytest.raises(ServerError, match=words):
        ask(answer)

    assert ask.now == waited
