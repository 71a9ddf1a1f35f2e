"""A rule in the few fields that a person fills in: drafted from the template of a masked log line, and as TOML."""

import glob
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any

import re2
import tomlkit
from django.core.exceptions import ValidationError
from django.utils.text import slugify
from msgspec import Struct, structs

from attribution.enums import INFRASTRUCTURE, EvidenceSource, SubDomain
from attribution.extract.log_lines import parse_node_line
from attribution.log_templates import MAX_TEMPLATE_LENGTH, message_of, template_of, with_wildcards
from attribution.masking import MASK
from attribution.titles import UNNAMED_CAUSE
from reliability.causes import cause_title
from reliability.rules.error_lines import ErrorLine

# Whose problem a drafted rule can say that it is, with the advice that the person starts from.
ACTIONS = {
    SubDomain.HARDWARE.value: "Check the hardware of {node}. The job can be resubmitted unchanged.",
    SubDomain.NETWORK.value: "Check the network of {node}. The job can be resubmitted unchanged.",
    SubDomain.STORAGE.value: "Check the storage that the job uses. The job can be resubmitted unchanged.",
    SubDomain.SYSTEM_SOFTWARE.value: "Check the software on {node}. The job can be resubmitted unchanged.",
    SubDomain.APPLICATION.value: "Tell the job's owner. Resubmitting unchanged will probably fail again.",
}
MAX_TITLE_LENGTH = 80
MAX_ID_LENGTH = 40
MAX_EXAMPLES = 3
MIN_FIXED_LETTERS = 4

_ANYTHING = ".+"
_WILDCARDS = {
    "<number>": r"[\d.eE+-]+",
    **dict.fromkeys(["<path>", "<address>", "<id>", "<name>"], r"\S+"),
    **dict.fromkeys(["<time>", MASK, "…", "\ufffd"], _ANYTHING),
}
_WILDCARD = re.compile(f"({'|'.join(map(re.escape, _WILDCARDS))})")
_SEVERITY = re.compile(r"^\W*(?:[\w.]*(?:Error|Exception)|(?i:error|fatal|critical))\b[\]:! -]+(?=\w+ )")
# What a job prints when the thing that it runs on has failed.
_EFFECTS = ("python.*", "program.*", "exit.*", "native.*")
_GPU_EFFECTS = ("cuda.*",)


class RuleDraft(Struct, frozen=True, kw_only=True):
    title: str = ""
    sub_domain: str = ""
    action: str = ""
    pattern: str = ""
    examples: tuple[str, ...] = ()
    source: str = EvidenceSource.JOB.value
    cause: str = ""
    suspects_node: bool = False
    fatal: bool = False
    key: str = ""  # what its ids are made of. A new rule takes it from the title.

    def as_toml(self) -> str:
        key = self.key or _key_for(self.title)
        on_gpu = self.sub_domain in (SubDomain.HARDWARE, SubDomain.SYSTEM_SOFTWARE)
        symptom = {
            "id": f"site.{key.replace('-', '_')}",
            "title": self.title,
            "sub_domain": self.sub_domain,
            "cause": self.cause,
            "suspects_node": self.suspects_node,
            "explains": [*_EFFECTS, *(_GPU_EFFECTS if on_gpu else ())] if self.sub_domain in INFRASTRUCTURE else [],
            "action": self.action or ACTIONS.get(self.sub_domain, "Read the quoted log line."),
        }
        rule = {
            "id": f"site-{key}",
            "source": self.source,
            "programs": self._programs(),
            "pattern": self.pattern,
            "fatal": self.fatal,
            "fallback": -1,  # it takes the line from a built-in rule that knows it too
            "emits": symptom["id"],
            "matches": list(self.examples),
            "ignores": [self._near_miss()],
        }
        return as_toml({"symptom": [_given(symptom)], "rule": [_given(rule)]})

    def _programs(self) -> list[str]:
        """Any user can write to syslog, so only the programs that wrote the examples are believed."""
        tags = {parse_node_line(line).program or "" for line in self.examples}
        return sorted(map(glob.escape, tags)) if self.source == EvidenceSource.SYSLOG and all(tags) else []

    def _near_miss(self) -> str:
        """The first example, cut off before the pattern's end."""
        line, options = "".join(self.examples[:1]), re2.Options()
        options.log_errors = False
        with suppress(re2.error):
            search = re2.compile(self.pattern, options).search
            while line and (match := search(line)):
                line = line[: min((match.start() + match.end()) // 2, len(line) - 1)]
        return line.rpartition(" ")[0] or line


def draft_from_lines(lines: Sequence[ErrorLine], sub_domain: str = "", cause: str = "") -> RuleDraft:
    """The lines have one shape. What they quote stays in the pattern, unless it differs among them."""
    first = lines[0]
    varies = len({template_of(line.message) for line in lines}) > 1
    template = template_of(first.message, keep_quotations=False) if varies else _spaced_template(first.message)
    if len(re.findall(r"[^\W\d_]", _WILDCARD.sub("", template))) < MIN_FIXED_LETTERS:
        raise ValidationError("This line has too few fixed words to make a pattern from. Choose another line.")
    cause = "" if cause in (UNNAMED_CAUSE, "unknown", "none") else cause
    sub_domain = sub_domain if sub_domain in ACTIONS else ""
    examples = {template_of(line.message): line.text for line in reversed(lines)}
    return RuleDraft(
        title=cause_title(cause)[:MAX_TITLE_LENGTH] if cause else _title_for(template),
        sub_domain=sub_domain,
        action=ACTIONS.get(sub_domain, ""),
        pattern=_pattern_for(template, any_spaces=varies and any("  " in line.message for line in lines)),
        examples=tuple(dict.fromkeys([first.text, *examples.values()]))[:MAX_EXAMPLES],
        source=first.source,
        cause=cause,
    )


def draft_in(toml: str) -> RuleDraft | None:
    """The draft from which this file was made. None if it holds anything that the draft's fields cannot."""
    with suppress(KeyError, ValueError):
        document = tomllib.loads(toml)
        (symptom,), (rule,) = document["symptom"], document["rule"]
        given = {name: value for name, value in (symptom | rule).items() if name in RuleDraft.__struct_fields__}
        draft = structs.replace(
            RuleDraft(**given), examples=tuple(rule["matches"]), key=rule["id"].removeprefix("site-")
        )
        return draft if draft.as_toml() == toml else None
    return None


def as_toml(document: Mapping[str, Sequence[Any]]) -> str:
    return tomlkit.dumps(
        {
            table: [_with_literals(one) if isinstance(one, dict) else one for one in rows]
            for table, rows in document.items()
        }
    )


def _with_literals(entry: dict[str, Any]) -> dict[str, Any]:
    """A literal string shows a pattern without doubled backslashes."""
    patterns = {name: entry[name] for name in ("pattern", "trigger", "unless") if name in entry}
    return entry | {
        name: tomlkit.string(text, literal=True)
        for name, text in patterns.items()
        if text.isprintable() and "'" not in text
    }


def _given(fields: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value or name in ("title", "pattern", "matches")}


def _key_for(title: str) -> str:
    key = slugify(title).replace("_", "-")
    if 0 < len(key) <= MAX_ID_LENGTH and title.isascii():
        return key
    return f"{key[:MAX_ID_LENGTH].rpartition('-')[0]}-{sha256(title.encode()).hexdigest()[:6]}".strip("-")


def _spaced_template(message: str) -> str:
    """Like `template_of`, but with its spaces as they were printed."""
    template = with_wildcards(message_of(message)).strip()
    return template if len(template) <= MAX_TEMPLATE_LENGTH else template[:MAX_TEMPLATE_LENGTH].rsplit(" ", 1)[0]


def _pattern_for(template: str, *, any_spaces: bool) -> str:
    # Every second piece is a wildcard.
    pieces = _WILDCARD.split(template)
    parts = [
        _WILDCARDS[piece] if index % 2 else _escaped(piece, any_spaces) for index, piece in enumerate(pieces) if piece
    ]
    while parts[0] in _WILDCARDS.values():
        del parts[0]
    return "".join(parts).strip()


def _escaped(text: str, any_spaces: bool) -> str:
    """Only what must be escaped is, so that the pattern can still be read."""
    return re.sub(r"\s+" if any_spaces else r"\s{2,}|\t", r"\\s+", re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text))


def _title_for(template: str) -> str:
    """Braces and double brackets would be read as placeholders."""
    words = re.sub(r"[{}\[\]]", "", _WILDCARD.sub("…", _SEVERITY.sub("", template))).split()
    title = " ".join(words).lstrip(" …:").rstrip(" .:")
    if len(title) > MAX_TITLE_LENGTH:
        title = title[:MAX_TITLE_LENGTH].rsplit(" ", 1)[0]
    return title[:1].upper() + title[1:]
