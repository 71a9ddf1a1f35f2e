"""How much one fault weighs by itself, before it is compared with the others."""

import re
from enum import IntEnum

from attribution.events import Event
from attribution.evidence import Traceback
from attribution.symptoms import EXCEPTION
from attribution.words import Confidence, SubDomain

# Programs log exceptions that they have caught, so a line of this shape proves little without its traceback.
_EXCEPTION_SHAPED = ("python.exception", "python.import_failed", "python.missing_file", "program.outside_service")
_WARNING = re.compile(r"(?<!NCCL )\bWARN(?:ING)?\b|[a-z]Warning: |\bWarning: |\[W[\d ]|(?:^|\s)W\d{4} |\b[Rr]etrying\b")
# No broken machine makes a program raise these.
_PROGRAMMING_ERROR = re.compile(
    r"(?:Attribute|Index|Key|Name|NotImplemented|Syntax|Type|UnboundLocal|ZeroDivision)Error"
)
# What code does with an empty answer, such as no GPUs or a read that failed quietly.
_OF_AN_EMPTY_ANSWER = re.compile(r"(?:Index|UnboundLocal|ZeroDivision)Error|NoneType")
_TENSOR_MISUSE = re.compile(
    r"shapes cannot be multiplied|must match the (?:size|existing size)|[Ss]izes? (?:mismatch|of tensors must match)"
    r"|is invalid for input of size|Expected all tensors to be on the same device|[Ee]xpected (?:scalar type|dtype)"
    r"|must have the same dtype|[Ss]hapes .* are incompatible|[Ii]ncompatible shapes|expects each tensor to be equal"
    r"|does not require grad|modified by an inplace operation|backward through the graph a second time"
    r"|Expected to have finished reduction|to have \d+ channels, but got"
)
_SELF_CHECKS = ("AssertionError", "ValueError")
_ABOUT_GPUS = re.compile(r"(?i)cuda|nccl|gpu|triton|cudnn|cublas|\bhip|nvml")


class Standing(IntEnum):
    FAINT = 0  # printed as a warning, or ignored by the interpreter
    PLAUSIBLE = 1  # jobs often outlive it
    FATAL = 2


def standing(fault: Event) -> Standing:
    traceback = fault.sighting.traceback
    if fault.in_job and traceback is Traceback.IGNORED:
        return Standing.FAINT
    if fault.in_job and traceback is not Traceback.NONE:
        return Standing.FATAL
    if fault.in_job and not fault.symptom.reported_late and _WARNING.search(fault.sighting.text):
        return Standing.FAINT
    if fault.symptom.survivable or fault.symptom.id in _EXCEPTION_SHAPED:
        return Standing.PLAUSIBLE
    return Standing.PLAUSIBLE if fault.in_job and fault.symptom.confidence is Confidence.LOW else Standing.FATAL


def is_vague(fault: Event) -> bool:
    """Whether it could as well be the way in which another fault shows itself."""
    if fault.symptom.id != EXCEPTION:
        return fault.symptom.sub_domain is SubDomain.AMBIGUOUS or fault.symptom.id.startswith("native.")
    name = fault.details.get("name", "")
    if _misuses_tensors(fault):
        return False
    if name in _SELF_CHECKS:
        return "message" not in fault.details or speaks_of_gpus(fault)
    return not _PROGRAMMING_ERROR.fullmatch(name)


def is_own_mistake(fault: Event) -> bool:
    """Whether it is an uncaught exception that a healthy machine would have raised as well."""
    if fault.sighting.traceback is not Traceback.RAISED:
        return False
    if fault.symptom.id != EXCEPTION:
        return fault.symptom.id == "memory.gpu"
    provoked = _OF_AN_EMPTY_ANSWER.search(fault.sighting.text) or speaks_of_gpus(fault)
    return _misuses_tensors(fault) or bool(_PROGRAMMING_ERROR.fullmatch(fault.details.get("name", "")) and not provoked)


def _misuses_tensors(fault: Event) -> bool:
    return _TENSOR_MISUSE.search(fault.details.get("message", "")) is not None


def speaks_of_gpus(fault: Event) -> bool:
    return _ABOUT_GPUS.search(fault.details.get("message", "")) is not None
