"""The server, as a job's own token sees it. A job must run and restart whether or not the server answers."""

import time
from collections.abc import Callable

import httpx
import msgspec

from ingest.restarts.messages import Advice, AttemptKey, AttemptStatus, RestartStep

TIMEOUT_SECONDS = 5
POLL_SECONDS = 1
# A server that is only restarting is back by then.
AWAY_SECONDS = 10
# Nodes' logs are sent every ten seconds, and may overturn a verdict that rests on the job's output alone.
SETTLE_SECONDS = 15


class ServerError(Exception):
    def __init__(self, message: str, *, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting


class RecoveryClient:
    def __init__(self, url: str, token: str) -> None:
        self._url = f"{url.rstrip('/')}/api/v1/recovery/"
        self._http = httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=TIMEOUT_SECONDS)

    def status(self, attempt: AttemptKey) -> AttemptStatus:
        query = {name: value for name, value in msgspec.structs.asdict(attempt).items() if value is not None}
        try:
            return msgspec.json.decode(
                self._send(self._http.build_request("GET", self._url, params=query)).content, type=AttemptStatus
            )
        except msgspec.DecodeError as error:
            raise ServerError("The server's answer is not a verdict. Check FIRSTFAULT_SERVER.", lasting=True) from error

    def report(self, step: RestartStep) -> bool:
        """Whether the server has recorded it. It cannot until the collector has sent the attempt's record."""
        body, headers = msgspec.json.encode(step), {"Content-Type": "application/json"}
        return self._send(self._http.build_request("POST", self._url, content=body, headers=headers)).is_success

    def await_advice(self, attempt: AttemptKey, seconds: float, settle: float, gave_up: Callable[[], bool]) -> Advice:
        """Wait for a verdict, and up to `settle` seconds more for one that names a node. Raises ServerError."""
        heard = time.monotonic()
        deadline, advice = heard + seconds, None
        failure = ServerError(f"The server gave no verdict within {seconds:g} seconds.")
        while True:
            try:
                advice = self.status(attempt).advice or advice
                heard = time.monotonic()
            except ServerError as error:
                if error.lasting or time.monotonic() >= min(deadline, heard + AWAY_SECONDS):
                    failure = error
                    break
            if advice:
                deadline = min(deadline, time.monotonic() + (0 if advice.recovery.exclude else settle))
            if time.monotonic() >= deadline or gave_up():
                break
            time.sleep(POLL_SECONDS)
        if not advice:
            raise failure
        return advice

    def _send(self, request: httpx.Request) -> httpx.Response:
        try:
            answer = self._http.send(request)
        except httpx.HTTPError as error:
            raise ServerError(f"The server cannot be reached ({type(error).__name__}).") from error
        if answer.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise ServerError("The server refused the token. It takes this job's probe token.", lasting=True)
        if not answer.is_success and answer.status_code != httpx.codes.CONFLICT:
            raise ServerError(f"The server answered with HTTP {answer.status_code}.")
        return answer
