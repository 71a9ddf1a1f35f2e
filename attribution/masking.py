"""Makes log text safe to show, by masking secrets and removing control characters. Stored evidence never changes.

A secret is recognised by the name that it is assigned to, by the command or the part of a URL that it is passed to, or
by a vendor's token format. Looking random is not enough, so hashes, commit ids and GPU UUIDs stay readable.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from attribution.cache import cache_key, read_cache, write_cache

if TYPE_CHECKING:
    import re2

# firstfault-agent comes with this file in place of detect-secrets, which is large.
BUILT_TOKEN_PATTERN = Path(__file__).with_name("token-pattern.txt")

# Colour and cursor sequences, then titles and links. None spans a line, so line numbers hold.
_ESCAPES = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z0-9])"
_ESCAPE_BYTES = re.compile(_ESCAPES.encode())
# The last two ranges reorder text on screen.
_UNPRINTABLE = re.compile(_ESCAPES + r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# These detectors of detect-secrets find no token, or find it by its name, as `_assigned_secrets` already does.
_SKIPPED_DETECTORS = re.compile("IPPublic|PrivateKey|BasicAuth|Cloudant|Ibm|Softlayer|Npm")
# detect-secrets lacks the tokens that training jobs use most: Hugging Face, NVIDIA, Weights & Biases, model APIs,
# Google, GitHub's fine-grained tokens, Atlassian's, webhooks' signing secrets, and Firstfault's own.
_EXTRA_TOKEN_FORMATS = (
    r"hf_[A-Za-z0-9]{20,}|nvapi-[\w-]{20,}|wandb_v1_\w{20,}|sk-[\w-]{20,}|AIza[\w-]{30,}"
    r"|github_pat_\w{20,}|ATATT3[\w=-]{20,}|whsec_[A-Za-z0-9+/]{20,}={0,2}|ff_[\w-]{43}"
)

MASK = "[masked]"
MIN_RANDOM_LENGTH = 8

_Span = tuple[int, int]

_SECRET_WORDS = "pass(?:w(?:or)?d|phrase|code)?|pwd?|secret|token|key|cred(?:ential)?s?|auth(?:orization)?|cookie|pat"
_SECRET_WORDS += "|sig(?:nature)?|sas|jwt|bearer|session_?id|webhook(?:_?url)?"
# The word may end a longer one, as in PGPASSWORD, and a qualifier may follow it, as in API_KEY_PROD.
_SECRET_WORD = re.compile(rf"(?i)(?P<word>{_SECRET_WORDS})(?P<qualifier>(?:[_-][a-z0-9]{{1,20}}){{0,2}}|\d)\b")
_START_OF_NAME_BACKWARDS = re.compile(r" \w+|[\w.-]+|.?", re.DOTALL)
# Whatever is assigned to these is secret. What is assigned to the other names must look random too.
_ALWAYS_SECRET_NAME = re.compile(
    r"(?i:passw(?:or)?d|passphrase|secret|credentials?|authorization|(?:\b|-)cookie|[?&](?:sig|key)|_webhook|webhook_?url"
    r"|token|(?:api|access|account|private|secret|license|wandb)[ _-]?key)\Z|[A-Z\d]_(?:KEY|PASS|PWD?|PAT|AUTH)\Z"
)
# Names that refer to a language model's tokens, such as `eos_token` and `time_per_token`.
_MODEL_TOKEN_NAME = re.compile(
    r"(?i)(?:\A|[\W_])(?:[be]os|eo[dt]|pad|unk|mask|sep|cls|per|start|end|stop|special|image|video|audio|first|last)"
    r"[ _-]token\Z"
)
_HARMLESS_NAME = re.compile(
    r"(?i)(?:cache|hash|sort|primary|public|pub|object|s3|metric|dict|store|idempotency)[ _-]?key"
    r"|[_-](?:ids?|hash|sha\d*|digest|file|path|dir|name|url|uuid)\Z|(?:by|com|sur|mon)(?:pass|pat|key)\Z"
)
_QUOTE = r"""(?:\\{0,7}["']|&quot;|%22)"""
_ASSIGNMENT = re.compile(
    rf"(?:{_QUOTE}?\]?(?:\s*(?:=>|:=|:|=(?!=)|%3[Dd])|\s\.{{3,}}\s|(?<=\w)>)"
    rf"|{_QUOTE}?[,\s]\s*{_QUOTE}?[vV]alue{_QUOTE}?\s*[:=]"  # {"name": "API_KEY", "value": …}
    # A prompt or a message, as in "Secret Access Key [None]: …" and "Incorrect API key provided: …".
    r"|(?P<loosely> (?:\[[^\]\n]{0,40}\]|\([^)\n]{0,60}\)|for \S{1,200}|provided|given|used):(?=\s)"
    rf"|{_QUOTE},|\(|\s*(?:[|│]|->)|\s+(?:is|was|to):?(?=\s)|\s))"
    r"\s{0,200}(?:!!\w+ |&\w+ )?"  # YAML's tag or anchor
    rf"(?:(?:SecretStr)?[\[(]|[bru$](?=['\"]))?(?P<quote>{_QUOTE})?(?:(?i:bearer|basic|token|apikey)\s+)?"
)
_WORD = re.compile(r"""(?:[^\s"',;&)\]}<\\]{1,1024}+|\\(?![\\"'n])){1,4}""")
_UP_TO_SPACE = re.compile(r"""[^\s"']{1,4096}(?<![,;\\])""")
_IN_QUOTES = re.compile(r"""[^\n"']{1,4096}?(?=\\*["']|&quot;|%22|$)""")
# Base64 can begin with a slash too.
_PATH = re.compile(r"\./|~|/(?:[a-z_.-]{2,}\d*(?:/|\Z)|[^+=]*[_.-])")
_NO_VALUE = re.compile(
    r"(?i)(?:[\d.]{1,7}|\d+\.\d+(?:e[+-]?\d+|[mu]?s)?|none|null|true|false|unset|\*+|\$\{?\w+\}?|<.*|--[a-z][a-z_-]*(?:=.*)?)\Z|\[?masked"
)

_SECRET_ARGUMENTS = [
    re.compile(pattern)
    for pattern in (
        r"://[^\s/:@]{0,200}:(?!\d{1,5}/)([^\s\"']{1,500})@(?!sha\d+:)",
        r"\b(?:curl|wget|https?)\b[^|;\n]{0,500}?\s(?:-[a-zA-Z]{0,5}[uU]|-a|--(?:proxy-)?user|--auth)[\s=]*"
        r"[\"']?[^\s:\"']{0,200}:(?!//)([^\s\"']+)",
        r"\b(?:login|sshpass|mongo\w*)\b[^|;\n]{0,300}?\s[\"']?-[pk][\"',\s=]*([^\s\"']+)",
        r"\b(?:mysql\w*|mariadb|7za?)\b[^|;\n]{0,300}?\s[\"']?-p([^\s\"']+)",
        r"\bredis-cli\b[^|;\n]{0,300}?\s-a\s+[\"']?([^\s\"']+)",
        r"\b(?:echo|printf)\s+(?:-n\s+|\S{0,3}%s\S{0,3}\s+)?[\"']?([^\s\"'|]+)[\"']?\s*\|[^|\n]{0,300}?(?:login|stdin)",
        r"\b(?:smbclient|lftp)\b[^|;\n]{0,300}?\s-[uU]\s*[\"']?[^\s%,]{1,200}[%,]([^\s\"']+)",
        r"\bmc (?:alias set|config host add)(?:\s+\S+){3}\s+[\"']?([^\s\"']+)",
        r"(?i:auth)\s?(?:=\s?)?\(\s?[\"'][^\"'\n]{0,200}[\"'],\s*[\"']([^\"'\n]+)",
        r"\b(?:wandb|swanlab)[\"']?,? [\"']?login[\"',\s]+"
        r"(?:--host[\"',\s=]+\S+\s+|[\"']?-\S+\s+){0,5}+[\"']?([\w-]{8,})(?=[\"']|\s*(?:$|[;&|>-]))",
        r"\blogin\((?:key ?= ?)?[\"']([^\s\"'/]{8,})[\"'](?!, ?[\"'])",
        # Git hosts and Sentry take a token in the user's place.
        r"\bhttps?://([^\s/:@\"']{8,500})(?::|:x-oauth-basic)?@",
        r"--(?:\w+-)?creds[\s=]+[\"']?[^\s:]{1,200}:([^\s\"']+)",
        r"\b(?:login|stdin)\b[^|;\n]{0,300}?<<<\s*[\"']?([^\s\"']+)",
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}[\"']?[:,\s]\s?[\"']?([A-Za-z0-9+/]{40})(?![\w+/])",  # after its key id
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?:(?!-----END)[\s\S])+)",
        r"https://(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([^\s\"']+)",
    )
]
# These patterns capture ordinary words too, so only the words that look random are masked.
_POSSIBLE_SECRET_ARGUMENTS = [
    re.compile(pattern)
    for pattern in (
        r"://([^\s/:@]{8,500})(?::[^\s/@]{0,200})?@",
        r"(?:[\w\"'],? [\"']?login[\"']?,?\s|\blogin\()([^|;\n)]{1,500})",
        r"(?:^|\s)\svalue: (\S+)",  # YAML, in which the name stands on the line above
    )
]
_ARGUMENT = re.compile(r"(?<![\w/.:+-])[\w+][\w+/.~-]{7,}={0,2}(?![\w:/])")
_CAPITALIZED = re.compile("[A-Z](?=[a-z]{0,2}[aeiouy])[a-z]{3,}")
_CAMEL_CASE = re.compile("[A-Z]{0,4}(?:[A-Z](?=[a-z]{0,2}[aeiouy])[a-z]+|[AEIOU][a-z]+)+[A-Z]{0,3}")
_RUN = re.compile(f"{_CAPITALIZED.pattern}|[a-z]+|[A-Z]+|[0-9]+")
# Two letters that English words and programmers' names seldom put side by side. About a third of all pairs are.
_ODD_PAIR = re.compile(
    r"(?=q[^u]|[jv][^aeiou]|z[^aeiouyz]|x[^aceiptyu]|[^aeiounb]j|[^aeiouns]q|[^aeiouyn]x|[^aeiouyntz]z|[^aeioulnrsd]v"
    r"|[^aeioudhrstk]w|[bfhkw][cdfgkmp]|[cdgmp][fg]|[dgmpt]k|[cfgpw]b|[bdfhmy]h|[iuy]y|ii|uu)"
)
_HEXADECIMAL = re.compile(r"(?=\d*[a-f])[0-9a-f]{10,}|(?=\d*[A-F])[0-9A-F]{10,}")
_REST_OF_TOKEN = re.compile(r"[\w-]*")
# The body of a PEM key, when it is shown a line at a time. Hexadecimal digests and paths do not fit it.
_KEY_BODY = re.compile(
    r"(?m)(?:^|(?<=: ))(?=[^\n]{0,63}[G-Z])(?=[^\n]{0,63}[g-z])(?!/)[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?(?=\r?$)"
)
_COMMANDS = "://|login|curl|wget|http|mysql|mariadb|mongo|7z|redis-cli|sshpass|stdin|mc alias|mc config|value: "
_COMMANDS += "|smbclient|lftp"


def strip_escapes(data: bytes) -> bytes:
    return _ESCAPE_BYTES.sub(b"", data) if b"\x1b" in data else data


def strip_controls(text: str) -> str:
    """Remove what `printable` removes, but keep carriage returns."""
    return text if text.isprintable() else "\r".join(_UNPRINTABLE.sub("", part) for part in text.split("\r"))


def printable(text: str) -> str:
    """Text that is safe to put on a terminal or a page. Tabs and newlines stay; a carriage return becomes a space."""
    return text if text.isprintable() else _UNPRINTABLE.sub("", text.rstrip("\r").replace("\r", " "))


def mask_secrets(text: str) -> str:
    """Colour codes can stand inside a secret or beside its name, so text that holds a secret loses them."""
    if not secret_prefilter().search(text.encode(errors="replace")):
        return text
    plain = strip_controls(text)
    parts, done = [], 0
    for start, end in sorted([*_assigned_secrets(plain), *_argument_secrets(plain), *_vendor_tokens(plain)]):
        if start >= done:
            parts += [plain[done:start], MASK]
        done = max(done, end)
    return "".join([*parts, plain[done:]]) if parts else text


@cache
def secret_prefilter() -> "re2._Regexp":
    """A fast test for a whole file: `mask_secrets` changes no line that this pattern does not match."""
    import re2  # a node's collector does not need it, and takes 2.5 MB less without

    names, controls = rf"(?:{_SECRET_WORDS})(?:\b|[_\d])", r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"
    return re2.compile(f"(?i:{names}|{_COMMANDS})|{_token_pattern()}|[A-Za-z0-9+/]{{64}}|{controls}".encode())


@lru_cache(maxsize=256)
def sanitize(text: str) -> str:
    return mask_secrets(printable(text))


def sanitize_all(texts: list[str]) -> list[str]:
    """One test clears thousands of a table's cells much sooner than a test of each."""
    return texts if is_clean(" ".join(texts)) else list(map(sanitize, texts))


def is_clean(text: str) -> bool:
    """True only if `sanitize` would change none of the texts that stand in this one between spaces or quotes."""
    return text.isprintable() and not secret_prefilter().search(text.encode())


@cache
def _token_pattern() -> str:
    """The vendors' token formats, as one pattern that both `re` and RE2 accept."""
    if BUILT_TOKEN_PATTERN.exists():
        return BUILT_TOKEN_PATTERN.read_text()
    spec = find_spec("detect_secrets")
    installed = [(path, Path(path).stat().st_mtime_ns) for path in (__file__, spec and spec.origin) if path]
    # The pattern is cached, because importing detect-secrets takes as long as a whole diagnosis.
    key = cache_key("tokens", installed)
    if not (pattern := read_cache(key)):
        write_cache(key, pattern := build_token_pattern().encode())
    return pattern.decode()


def build_token_pattern() -> str:
    return "|".join([_EXTRA_TOKEN_FORMATS, *_detect_secrets_patterns()])


def _detect_secrets_patterns() -> Iterator[str]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
    from detect_secrets.plugins.base import RegexBasedDetector

    detectors: dict[str, type] = get_mapping_from_secret_type_to_class()
    for detector in detectors.values():
        if issubclass(detector, RegexBasedDetector) and not _SKIPPED_DETECTORS.match(detector.__name__):
            for shape in detector().denylist:
                # `_vendor_tokens` finds a token's ends itself, and RE2 has no lookahead and no counts above 1,000.
                pattern = re.sub(r'\(\?!\\w\)|\(\?:\\s\|(?:=\|:\|)?"\|[$^]\)', "", shape.pattern)
                pattern = re.sub(r",\d{4,}\}", ",}", pattern)
                if not shape.flags & re.VERBOSE and not pattern.startswith(("aws", "AccountKey")):
                    yield f"(?i:{pattern})" if shape.flags & re.IGNORECASE else f"(?:{pattern})"


def _assigned_secrets(text: str) -> Iterator[_Span]:
    names = [(word, sign) for word in _SECRET_WORD.finditer(text) if (sign := _ASSIGNMENT.match(text, word.end()))]
    for number, (word, assignment) in enumerate(names, 1):
        before = text[max(0, word.start() - 40) : word.start()]
        start = _START_OF_NAME_BACKWARDS.match(before[::-1])
        name = (start[0][::-1] if start else "") + word[0]
        is_flag, at = name.startswith("-"), assignment.end()
        # A variable's value runs to the end of its word, while a query's or a list's ends at the next item.
        reader = _IN_QUOTES if assignment["quote"] else _UP_TO_SPACE if name.isupper() or is_flag else _WORD
        if _is_always_secret(name) and (is_flag or not assignment["loosely"]):
            # A short word after a colon is prose, as in "Invalid token: foo".
            shortest = 1 if word["word"].lower().startswith("pass") and "=" in assignment[0] else 6
            if (value := reader.match(text, at)) and len(value[0]) >= shortest and not _NO_VALUE.match(value[0]):
                yield value.span()
            continue
        # What follows the next name is judged as that name's value, so no text is judged many times over.
        limit = names[number][0].end() if number < len(names) else len(text)
        if limit - at < MIN_RANDOM_LENGTH or _HARMLESS_NAME.search(name) or not (value := reader.match(text, at)):
            continue
        if _looks_random(value[0][: limit - at]) and not (_NO_VALUE.match(value[0]) or _PATH.match(value[0])):
            yield value.span()


@lru_cache(maxsize=1024)
def _is_always_secret(name: str) -> bool:
    return bool(_ALWAYS_SECRET_NAME.search(name)) and not _MODEL_TOKEN_NAME.search(name)


def _argument_secrets(text: str) -> Iterator[_Span]:
    for pattern in _SECRET_ARGUMENTS:
        yield from (found.span(1) for found in pattern.finditer(text) if not _NO_VALUE.match(found[1]))
    for found in (found for pattern in _POSSIBLE_SECRET_ARGUMENTS for found in pattern.finditer(text)):
        words = (word for word in _ARGUMENT.finditer(found[1]) if _looks_random(word[0]))
        yield from ((found.start(1) + word.start(), found.start(1) + word.end()) for word in words)


def _vendor_tokens(text: str) -> Iterator[_Span]:
    for found in _token_regex().finditer(text):
        rest = _REST_OF_TOKEN.match(text, found.end())
        # The shortest token formats also match ordinary words in capitals.
        if len(found[0]) >= 20 or _randomness(found[0]) >= 3:
            yield found.start(), rest.end() if rest else found.end()
    yield from (found.span() for found in _KEY_BODY.finditer(text))


@cache
def _token_regex() -> re.Pattern[str]:
    return re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=/bot))(?:{_token_pattern()})")


def _looks_random(value: str) -> bool:
    """Words and numbers keep to one class of characters, and to pairs of letters that can be spoken."""
    if value.startswith(("GPU-", "MIG-", "sha256:")):
        return False
    parts = re.findall(r"[A-Za-z0-9]+", value[:200])
    if any(len(part) >= 24 or _HEXADECIMAL.fullmatch(part) for part in parts):
        return True
    length = sum(map(len, parts))
    if len(value) < MIN_RANDOM_LENGTH or length < MIN_RANDOM_LENGTH - 1:
        return False
    scores = list(map(_randomness, parts))
    # One unbroken word has no separators to excuse its changes of class.
    if any(len(part) >= 12 and count >= 2 for part, count in zip(parts, scores, strict=True)):
        return True
    return sum(scores) >= max(3, length / 5)


def _randomness(part: str) -> int:
    """Count the changes between lower case, upper case and digits, and the unusual pairs of letters."""
    if _CAMEL_CASE.fullmatch(part) and len(part) >= 3 * sum(map(str.isupper, part)):
        return sum(len(_ODD_PAIR.findall(word.lower())) for word in re.findall("[A-Z][a-z]+", part))
    runs = _RUN.findall(part)
    words = sum(bool(_CAPITALIZED.fullmatch(run)) for run in runs[1:])
    return len(runs) - 1 - words + sum(len(_ODD_PAIR.findall(run.lower())) for run in runs if not run.isdigit())
