"""The versions and settings that a job prints as it starts, in the layouts that training programs use."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from attribution.log_templates import without_labels
from attribution.masking import mask_secrets

# A name with more values than this in one log is a measurement, or differs from process to process.
MAX_VALUES = 3
MAX_VALUE_LENGTH = 300
MAX_DEPTH = 6

_NAME = r"[A-Za-z_][\w.-]{0,80}"
_VERSION_NUMBER = r"v?(?P<value>\d[\w+-]*(?:\.\w[\w+-]*)*)"
_LIBRARIES = r"(?:py)?torch|cuda|cudnn|nccl|python|transformers|deepspeed|triton|jax|tensorflow|flash.attn"
# What a logger writes between its labels and the message, such as "- root - INFO - " or "INFO:trainer:".
_LOGGER = re.compile(r"(?:- [\w.]+ - )?(?:- )?(?:INFO|DEBUG)(?::[\w.]+:| - [\w.]+ - | [-|] |:? )\s*|>> ")
_ERROR = re.compile(
    r"(?:Error|Exception|Warning)\b[:(]|\b(?:ERROR|FATAL|WARN|WARNING|[Ee]rror:|fault:|[Ff]ailed|Killed)"
)

# Lines that hold one setting and nothing else.
_SINGLE = [
    re.compile(pattern)
    for pattern in (
        # Megatron's arguments, DeepSpeed's configuration and ds_report.
        rf"(?P<name>{_NAME}) \.{{3,}} (?P<value>.*)",
        r"(?P<name>[A-Za-z][\w ()/-]{0,60}?) \.{5,} (?P<value>.*)",
        r"(?:NCCL INFO )?(?P<name>\w+) set by environment to (?P<value>.*?)\.?",
        r"\"(?P<name>[\w.-]{1,80})\": (?P<value>.*[^\[{])",
        # The environment, a shell's trace, and Hugging Face's training arguments.
        rf"(?:\++ )?(?:export |declare -x )?(?P<name>{_NAME})=(?!=)(?P<value>(?!.*[ ;]{_NAME}=).*)",
        r"(?P<name>[A-Za-z][\w .,()&/-]{0,80}?) = (?P<value>[^\s()]+)",
    )
]
# Errors are written in these layouts too.
_AFTER_A_COLON = [
    re.compile(pattern)
    for pattern in (
        r"(?P<name>[a-z]\w{0,60}[_.][\w.]{1,60}) ?: (?P<value>\S+)",
        r"(?P<name>[A-Za-z][\w ]{0,40}?) *: (?P<value>-?\d[\d.,e-]*|[Tt]rue|[Ff]alse)",
    )
]
_HEADING = re.compile(r"(?:.* )?(?:(?P<name>\w*[Cc]onfig\w*)|json =)[ .]+\{")
_OPENING = re.compile(r"\"(?P<name>[\w.-]{1,80})\": \{")
# Lines that hold many settings.
_LIST_INTRODUCTION = re.compile(
    r"(?:Namespace|Arguments|Args|Config)\(|\bexport [A-Z]"
    r"|(?i:\b(?:args|arguments|config|configuration|settings|hyperparameters|options|environment)\b ?[:=])"
)
_ONLY_PAIRS = re.compile(rf"(?:\++ )?(?:{_NAME}=[^\s=]*(?: +|$))+")
_PAIR = re.compile(
    rf"(?<![\w.-])(?:(?P<name>{_NAME})=|['\"](?P<key>{_NAME})['\"]: )"
    r"(?!\w+\(|\{)(?P<value>'[^']*'|\"[^\"]*\"|\[[^\]]*\]|\([^)]*\)|[^\s;)}]*)"
)
_COMMAND = re.compile(r"\b(?:python[\d.]*|torchrun|deepspeed|accelerate) .*?(?= --)")
_FLAG = re.compile(r" (?P<name>--[a-z][\w.-]*)(?:[= ](?P<value>(?!--)\S+))?")
_VERSIONS = [
    re.compile(pattern)
    for pattern in (
        rf"(?<![\w.-])(?P<name>[A-Za-z][\w-]{{1,30}}?)(?: info:)?[ _]?[Vv]ersion *[:=]? *{_VERSION_NUMBER}",
        rf"(?i)(?<![\w./-])(?P<name>{_LIBRARIES})(?:==|: +| )(?=v?\d+\.\d){_VERSION_NUMBER}",
    )
]
_NO_PRODUCT = re.compile(r"(?i)in|of|the|to|a|from|since|this|with|and|for|until|than|as|con|cached|latest")
_PRODUCTS = {
    "torch": "PyTorch",
    "pytorch": "PyTorch",
    "cudadriver": "CUDA driver",
    "cuda": "CUDA",
    "nccl": "NCCL",
    "driver": "Driver",
}

# These differ between any two attempts, or measure the work, so a difference in them tells nothing.
_NO_SETTING = re.compile(
    r"(?i)(?:^|[\W_])(?:(?:local|node)?rank|[pu]id|(?:job|process).?id|run.?id|rdzv.(?:id|endpoint)|host(?:name|file)?|node(?:list|name|id)?"
    r"|master.(?:addr|port)|date|time|timestamp|loss|elapsed|step|epoch|iteration|exit.?code|error_file|sigterm)$"
    r"|^(?:SLURMD?|PBS|PMIX?|SSH|XDG|TORCHELASTIC)_(?!N(?:NODES|TASKS)|[CG]PUS_)|^(?:_|OLDPWD|RANDOM|TMPDIR)$"
)


class SettingKind(StrEnum):
    VERSION = "version"
    SETTING = "setting"


class PrintedSetting(NamedTuple):
    kind: SettingKind
    name: str
    value: str


class SettingsReader:
    """Reads one log's lines in order, since a line of a JSON dump is named after the blocks around it."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._known: dict[str, tuple[list[PrintedSetting], bool]] = {}  # every rank may print the same line

    def read(self, line: str) -> tuple[list[PrintedSetting], bool]:
        """The settings in a line, with secrets masked, and whether the line says nothing else."""
        text = without_labels(line).strip()
        if logger := _LOGGER.match(text):
            text = without_labels(text[logger.end() :])
        if self._follow_blocks(text):
            return [], True
        if text not in self._known:
            self._known[text] = _settings_in(text)
        settings, only = self._known[text]
        if text.startswith('"') and (path := "".join(f"{block}." for block in self._blocks if block)):
            settings = [one._replace(name=path + one.name) for one in settings]
        return settings, only

    def _follow_blocks(self, text: str) -> bool:
        if text.endswith("{") and (opening := _OPENING.fullmatch(text)):
            self._blocks = [*self._blocks[: MAX_DEPTH - 1], opening["name"]]
        elif text.endswith("{") and (heading := _HEADING.fullmatch(text[-200:])):
            self._blocks = [heading["name"] or ""]
        elif text == "{":
            self._blocks = [*self._blocks[: MAX_DEPTH - 1], ""]
        elif text.removesuffix(",") == "}":
            self._blocks = self._blocks[:-1]
        else:
            return False
        return True


def _settings_in(text: str) -> tuple[list[PrintedSetting], bool]:
    pairs, only = _pairs_in(text)
    # Few lines hold a setting, so only those are masked, and then read again.
    if pairs and (masked := mask_secrets(text)) != text:
        pairs, only = _pairs_in(masked)
    return [_setting(name, value) for name, value in pairs if not _NO_SETTING.search(name)], only


def _pairs_in(text: str) -> tuple[list[tuple[str, str]], bool]:
    is_error = _ERROR.search(text)
    for pattern in _SINGLE if is_error else (*_SINGLE, *_AFTER_A_COLON):
        if found := pattern.fullmatch(text):
            return [(found["name"], found["value"])], True
    if is_error:
        return [], False
    if " --" in text and (command := _COMMAND.search(text)):
        return [(flag["name"], flag["value"] or "given") for flag in _FLAG.finditer(text, command.end())], True
    if ("=" in text or "': " in text) and (_ONLY_PAIRS.fullmatch(text) or _LIST_INTRODUCTION.search(text)):
        pairs = [(pair["name"] or pair["key"], pair["value"]) for pair in _PAIR.finditer(text)]
        return pairs, bool(pairs)
    versions = list(_versions_in(text))
    return versions, bool(versions) and len(text.split()) <= 3 + 2 * len(versions)


def _versions_in(text: str) -> Iterator[tuple[str, str]]:
    for pattern in _VERSIONS if "ersion" in text else _VERSIONS[1:]:
        named = (found for found in pattern.finditer(text) if not _NO_PRODUCT.fullmatch(found["name"]))
        yield from ((f"{found['name']} version", found["value"]) for found in named)


def _setting(name: str, value: str) -> PrintedSetting:
    name = " ".join(name.split())
    value = value.strip().removesuffix(",").strip("'\"")[:MAX_VALUE_LENGTH]
    if re.fullmatch(rf"(?i)(?:{_LIBRARIES}) \d+\.\d.*", f"{name} {value}"):
        name += " version"
    if not name.lower().endswith("version") or name.lower().endswith("conversion"):
        return PrintedSetting(SettingKind.SETTING, name, value)
    product = _PRODUCTS.get(name[: -len("version")].strip().lower())
    return PrintedSetting(SettingKind.VERSION, f"{product} version" if product else name, value)
