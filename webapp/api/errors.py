"""Every error as JSON that names its cause."""

from typing import Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation, TooManyFieldsSent, TooManyFilesSent, ValidationError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import status
from rest_framework.response import Response
from rest_framework.views import exception_handler

from reliability.review.validation import ConflictError, UnknownValueError
from webapp.service_errors import service_failure


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    match error:
        case ConflictError():
            return error_response(" ".join(error.messages), status.HTTP_409_CONFLICT)
        case UnknownValueError():
            return Response(error.message_dict, status.HTTP_400_BAD_REQUEST)
        case ValidationError():
            return error_response(" ".join(error.messages))
        case TooManyFilesSent() | TooManyFieldsSent():
            most = settings.DATA_UPLOAD_MAX_NUMBER_FILES
            return error_response(f"One upload takes at most {most:,} files. Pack them into a tar or zip archive.")
        case SuspiciousOperation():
            return error_response(str(error))
    if failure := service_failure(error):
        return error_response(failure.words, failure.status)
    return exception_handler(error, context)


def error_response(detail: str, code: int = status.HTTP_400_BAD_REQUEST) -> Response:
    return Response({"detail": detail}, code)


@csrf_exempt
def no_such_call(request: HttpRequest) -> JsonResponse:
    detail = "There is no such call. Addresses end with a slash, and /api/v1/schema/ lists them."
    return JsonResponse({"detail": detail}, status=status.HTTP_404_NOT_FOUND)
