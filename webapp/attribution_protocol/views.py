"""The endpoints of NVIDIA Attribution's v2 REST protocol, which has its own shapes of replies and errors."""

import logging
import re
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

import msgspec
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from django.views.decorators.csrf import csrf_exempt
from rest_framework.fields import BooleanField

from attribution.masking import mask_secrets
from ingest.attribution_protocol import sessions
from ingest.attribution_protocol.observations import InvalidEntriesError, UnsupportedSourceError
from ingest.attribution_protocol.requests import (
    ENTRY_FORMAT,
    NewAttributor,
    NewObservation,
    RuleParameterError,
    WorkloadError,
    check_parameters,
    check_workload,
    id_of,
)
from ingest.clusters import ensure_cluster
from ingest.models import Attributor, Cluster
from ingest.store.free_space import require_room
from webapp.accounts.access import may_upload_to
from webapp.accounts.models import Token
from webapp.accounts.tokens import OwnerError, bearer_secret, use_token
from webapp.service_errors import service_failure

MAX_ECHOED_BYTES = 64 * 1024
_ERROR_LOCATION = re.compile(r"(.*?)(?: - at `(?:key` in `)?\$(.*)`)?", re.S)
_FIELD = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.S)
_Request = TypeVar("_Request")

logger = logging.getLogger(__name__)

MAX_WORKLOAD_BYTES = 3 * 2**20
View = Callable[..., HttpResponse]


class ProtocolError(Exception):
    def __init__(self, status: int, **fields: object) -> None:
        self.response = reply(status, fields)


def reply(status: int, content: object) -> HttpResponse:
    return HttpResponse(msgspec.json.encode(content), "application/json", status, headers={"Cache-Control": "no-store"})


def parse_body(body: bytes, kind: type[_Request]) -> _Request:
    try:
        return msgspec.json.decode(body, type=kind, strict=False)
    except msgspec.ValidationError as error:
        message, path = place.groups() if (place := _ERROR_LOCATION.fullmatch(str(error))) else (str(error), None)
        steps = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path or "")]
        if field := _FIELD.fullmatch(message):
            problem = "missing" if field[1].startswith("missing") else "extra_forbidden"
            raise validation_error(problem, ["body", *steps, field[2]], message, body) from None
        raise validation_error("value_error", ["body", *steps], message, body) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise validation_error("json_invalid", ["body"], f"The body is not JSON: {error}", body) from None


def validation_error(kind: str, place: list[str | int], message: str, body: bytes = b"") -> ProtocolError:
    error = {"type": kind, "loc": place, "msg": message, "input": None}
    return ProtocolError(422, errors=[error], body=_echo(body), message="Validation failed. Please check the errors.")


def endpoint(method: str) -> Callable[[View], View]:
    """Checks the method and the token, and turns every error into the protocol's JSON. Cookies are never read."""

    def decorate(view: View) -> View:
        @csrf_exempt
        @wraps(view)
        def answer(request: HttpRequest, **address: str) -> HttpResponse:
            try:
                token = _token(request)
                if request.method != method:
                    raise ProtocolError(405, detail="Method Not Allowed")
                return view(request, token, **address)
            except Exception as error:
                return _error_response(error, address.get("att_id", ""), method)

        return answer

    return decorate


def health(request: HttpRequest) -> HttpResponse:
    return reply(200, None)


@endpoint("POST")
def create(request: HttpRequest, token: Token) -> HttpResponse:
    if len(body := request.read(MAX_WORKLOAD_BYTES + 1)) > MAX_WORKLOAD_BYTES:
        raise validation_error("too_long", ["body"], f"A workload takes at most {MAX_WORKLOAD_BYTES // 2**20} MiB.")
    new = parse_body(body, NewAttributor)
    check_workload(new.workload)
    check_parameters(new.parameters)
    try:
        attributor = sessions.open_attributor(_cluster(token, new), token.key, new)
    except sessions.AttributorExistsError:
        return reply(409, {"model_type": "DuplicateAttributorError", "att_id": str(id_of(new))})
    return reply(201, {"attributor_id": str(attributor.public_id), "model_type": "NewResponseV2"})


@endpoint("POST")
def submit(request: HttpRequest, token: Token, att_id: str) -> HttpResponse:
    attributor = _attributor(token, att_id)
    if len(body := request.read(sessions.MAX_SESSION_BYTES + 1)) > sessions.MAX_SESSION_BYTES:
        raise sessions.AttributorFullError
    new = parse_body(body, NewObservation)
    require_room(len(body))
    try:
        accepted, dropped = sessions.observe(attributor, new)
    except UnsupportedSourceError:
        kind = "IncompatibleObservationSourceFormatError"
        return reply(400, {"model_type": kind, "source": new.context.source, "format": ENTRY_FORMAT})
    except InvalidEntriesError:
        return reply(400, {"model_type": "InvalidObservationBodyError", "format": ENTRY_FORMAT})
    except sessions.ObservationExistsError:
        return reply(409, {"model_type": "DuplicateObservationError", "obs_id": id_of(new)})
    counts = {"accepted": len(accepted), "dropped": dict(dropped)}
    return reply(201, {"observation_id": id_of(new), "ingest": counts, "model_type": "ObservationResponseV2"})


@endpoint("GET")
def fetch(request: HttpRequest, token: Token, att_id: str) -> HttpResponse:
    graph, interesting = _flag(request, "include_decision_graph"), _flag(request, "include_interesting")
    return reply(200, sessions.attribute(_attributor(token, att_id), str(token), graph=graph, interesting=interesting))


@endpoint("DELETE")
def delete(request: HttpRequest, token: Token, att_id: str) -> HttpResponse:
    sessions.close_attributor(_attributor(token, att_id))
    return HttpResponse(status=204)


@csrf_exempt
def not_found(request: HttpRequest) -> HttpResponse:
    return reply(404, {"detail": "Not Found"})


def _error_response(error: Exception, att_id: str, method: str) -> HttpResponse:
    match error:
        case ProtocolError():
            if header := {401: ("WWW-Authenticate", "Bearer"), 405: ("Allow", method)}.get(error.response.status_code):
                error.response[header[0]] = header[1]
            return error.response
        case sessions.UnknownAttributorError():
            return reply(404, {"model_type": "UnknownAttributorIdError", "att_id": mask_secrets(att_id)})
        case sessions.AttributorFullError():
            return reply(507, {"model_type": "EventStorageOverflowError", "att_id": att_id})
        case WorkloadError():
            return reply(422, {"errors": str(error), "body": str(error), "message": "Workload validation failed."})
        case RuleParameterError():
            message = "Rule parameter validation failed."
            return reply(422, {"errors": [str(error)], "body": str(error), "message": message})
        case UnreadablePostError():
            return reply(400, {"detail": "The request was cut off, and nothing of it was kept. Send it again."})
    if failure := service_failure(error):
        return reply(503, {"detail": failure.words})  # the protocol's 507 says that the session is full
    logger.error("A call of the v2 protocol failed.", exc_info=error)
    text = f"{type(error).__name__}. The server's log has the cause."
    return reply(500, {"errors": text, "body": text, "message": "Unhandled exception from attribution library."})


def _token(request: HttpRequest) -> Token:
    secret = bearer_secret(request)
    try:
        token = use_token(secret) if secret else None
    except OwnerError as error:
        raise ProtocolError(401, detail=str(error)) from None
    if token is None:
        detail = "Give a token that is not revoked, as `Authorization: Bearer TOKEN` or in front of the path."
        raise ProtocolError(401, detail=detail)
    if not token.can_upload:
        raise ProtocolError(403, detail="An attribution is kept, so it needs the role ingest, reviewer or admin.")
    return token


def _attributor(token: Token, att_id: str) -> Attributor:
    if not re.fullmatch(r"-?[0-9]{1,19}", att_id) or not -(2**63) <= int(att_id) < 2**63:
        raise sessions.UnknownAttributorError
    return sessions.find_attributor(token.key, int(att_id))


def _cluster(token: Token, request: NewAttributor) -> Cluster:
    name = request.metadata.cluster
    if not may_upload_to(token, name):
        raise ProtocolError(
            403, detail=f"This token writes to the cluster {token.cluster}. Set metadata.cluster to it."
        )
    try:
        Cluster(name=name).clean_fields()
        exists = Cluster.objects.filter(name=name).exists()
        if not exists and not token.is_admin:
            raise ProtocolError(403, detail=f"There is no cluster named {name}, and only an admin can make one.")
        return ensure_cluster(name, request.workload.timezone)
    except ValidationError as error:
        raise validation_error("value_error", ["body", "metadata", "cluster"], " ".join(error.messages)) from None


def _flag(request: HttpRequest, name: str) -> bool:
    value = request.GET.get(name, "false").lower()
    if value not in BooleanField.TRUE_VALUES | BooleanField.FALSE_VALUES:
        raise validation_error("bool_parsing", ["query", name], "Give true or false.")
    return value in BooleanField.TRUE_VALUES


def _echo(body: bytes) -> object:
    text = mask_secrets(body[:MAX_ECHOED_BYTES].decode(errors="replace"))
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text or None
