"""The one reading of what people type or paste into a search box. A row is found if it fits every term."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from more_itertools import flatten, map_reduce

from attribution.hostlist import HostListError, expand_hosts, machine_key, short_host
from attribution.masking import MASK, printable, sanitize
from ingest.database_text import storable

MAX_LENGTH = 1000
MAX_TERMS = 10
MAX_NAMES = 20_000  # of one host list

# Chat programs curl quotes and hyphens, and break long words with invisible characters.
_PLAIN_CHARACTERS = str.maketrans("\u201c\u201d\u201e\u2018\u2019\u2010\u2011\u2013", '"""\'\'---', "\u200b\ufeff")
_PUNCTUATION = "\"'`<>(){},;:.!?*"
_SMALL_WORDS = {"a", "an", "and", "at", "by", "for", "in", "is", "job", "jobs", "of", "on", "the", "to", "was", "with"}

_JOB = r"\d{1,18}(?:[_+]\d{1,9})?"
_STEP = r"\.(?:batch|extern|interactive|\d{1,6})"
# A number after one of these words belongs to it, and is no job's id.
_LABEL = "s?xid|rank|signal|code|status|errno|nvlink|link|port|step|iteration"
_AFTER_LABEL = r"(?: errors?)?(?: ?\(pci:[\w:.]{1,20}\))?[\W_]{0,3}"
_LABELLED = re.compile(rf"({_LABEL}){_AFTER_LABEL}0*(\d{{1,9}})", re.ASCII)
# These words only say what comes next, as in `user=ann` and `node gpu-01`.
_KEY = (
    r"(?:user(?:id|name)?|account|(?:job)?name|node(?:list|name|s)?|host(?:name)?|serial(?: number)?|s/n|uuid) ?[:=] ?"
    r"|(?:user|account) |(?:nodes?|host|serial(?: number)?|s/n) (?=\S*\d)"
)
_TOKEN = re.compile(
    r"""(?P<quote>["'`])(?P<quoted>.+?)(?P=quote)[^\w\s]*(?!\S)"""
    rf"|[(\[]?(?:(?:submitted batch |slurm[ _])?jobs?(?:[ _]?id)?[ :=#]+(?P<job>{_JOB})(?:{_STEP})?"
    r"|incidents?[ :=#]+(?P<incident>\d{1,18})"
    rf"|(?P<labelled>{_LABELLED.pattern}))[^\w\s]*(?!\S)"
    rf"|(?:{_KEY})?(?P<word>\S+)",
    re.ASCII | re.IGNORECASE,
)
_NUMBER = re.compile(r"[1-9][0-9]{0,17}")
_JOB_IN_WORD = re.compile(
    rf"(?:^|/)slurm-({_JOB})(?![\w-])|(?:^|[-_./])({_JOB})\.(?:out|err)\b|(?:^|[-_./])(\d{{4,18}}(?:_\d{{1,9}})?)\.log\b"
    rf"|/(\d{{4,18}}(?:_\d{{1,9}})?)(?=/|$)|^(?=\d{{3}}|.*[a-z])({_JOB}){_STEP}$",
    re.ASCII,
)


class Term(NamedTuple):
    """All that a word or a phrase may mean. A row fits the term if it fits any of them."""

    texts: tuple[str, ...] = ()  # as typed; none for what can only be an id, such as `#12`
    jobs: tuple[str, ...] = ()
    incidents: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()

    @property
    def lowered(self) -> list[str]:
        return [text.lower() for text in self.texts]

    @property
    def clues(self) -> list[str]:
        """Whatever holds the term holds one of these. They are ASCII, since SQLite knows no other letter cases."""
        labels = (labelled[1] if (labelled := _LABELLED.fullmatch(text)) else text for text in self.lowered)
        return [max(re.findall("[!-~]+", text), key=len, default="") for text in labels]

    def pattern(self, *, whole: bool = False) -> re.Pattern[str]:
        """It finds the term in lower-case text, anywhere or as a `whole` word."""
        either = "|".join(map(_pattern, self.lowered)) or "(?!)"
        return re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_])" if whole else either)

    def finder(self, *, whole: bool = False) -> Callable[[str], bool]:
        """A test for text that holds the term as it is shown, so that a search cannot spell out a masked secret."""
        search = self.pattern(whole=whole).search
        return lambda text: bool(search(text.lower()) and search(sanitize(text).replace(MASK, "\0").lower()))


def read_terms(text: str) -> list[Term]:
    """Words that differ only in their numbers, as in `gpu-01 gpu-02`, are one term."""
    text = " ".join(printable(storable(text[:MAX_LENGTH])).translate(_PLAIN_CHARACTERS).split())
    terms = list(_terms_in(text))
    # Small words and punctuation are looked for only when there is nothing else.
    terms = [term for term in terms if _SMALL_WORDS.isdisjoint(term.lowered)] or terms or [Term((text,))] * bool(text)
    merged = (
        Term(*(tuple(flatten(parts)) for parts in zip(*alike, strict=True)))
        for alike in map_reduce(terms, _shape).values()
    )
    return list(merged)[:MAX_TERMS]


def unquoted(text: str) -> str:
    """A pasted line, without the spaces and the quotes around it."""
    line = printable(storable(text[:MAX_LENGTH])).strip()
    ends = (line[:1] + line[-1:]).translate(_PLAIN_CHARACTERS)
    return line.strip("`") if ends == "``" else line[1:-1] if ends in ('""', "''") else line


def _terms_in(text: str) -> Iterator[Term]:
    for token in _TOKEN.finditer(text):
        if quoted := token["quoted"]:
            is_one_word = _TOKEN.fullmatch(quoted := quoted.strip())
            yield from _terms_in(quoted) if is_one_word or not quoted else [Term((quoted,))]
        elif token["job"]:
            yield Term(jobs=(token["job"],))
        elif token["incident"]:
            yield Term(incidents=(int(token["incident"]),))
        elif labelled := token["labelled"]:
            yield Term((labelled,), hosts=(labelled.lower(),))
        elif re.search(r"\w", word := _bare(token["word"])):
            yield _term_of(word)


def _bare(word: str) -> str:
    """Without the punctuation around it, and without the id that scontrol puts after a user."""
    word = re.sub(r"(?<=\w)\(\d+\)$", "", word).strip(_PUNCTUATION)
    return word.strip(f"{_PUNCTUATION}[]") if word.startswith("[") or "[" not in word else word


def _term_of(word: str) -> Term:
    number = word.removeprefix("#")
    incidents = (int(number),) if _NUMBER.fullmatch(number) else ()
    if number != word and re.fullmatch(_JOB, number, re.ASCII):
        return Term(jobs=(number,), incidents=incidents)
    lowered = word.lower()
    in_word = [found[found.lastindex or 0] for found in _JOB_IN_WORD.finditer(lowered)][-1:]
    # A file such as llama_3_481796.out is not of an array task.
    in_word += [task for job in in_word if len(task := job.partition("_")[2]) > max(4, len(job) // 2)]
    # A host may be the end of a path, follow `root@`, or have a port.
    names = _listed_in(re.sub(r"^.*[/@]|(?<=[^:]):\d+$", "", lowered))
    hosts = {*map(short_host, names), *map(machine_key, names[:1])}
    jobs = {word, lowered, *in_word, *(name for name in names if name[:1].isdecimal() and "/" not in word)}
    return Term((word,), tuple(sorted(jobs)), incidents, tuple(sorted(hosts)))


def _listed_in(word: str) -> tuple[str, ...]:
    """Slurm folds the tasks of an array as it does hosts."""
    with suppress(HostListError):
        return expand_hosts(word)[:MAX_NAMES]
    return ()


def _shape(term: Term) -> str:
    if not term.texts:
        return "0" if term.jobs else "incident 0"
    return re.sub(r"\d[\d_]*", "0", term.lowered[0])


def _pattern(text: str) -> str:
    if labelled := _LABELLED.fullmatch(text):
        return rf"(?<![a-z]){labelled[1]}{_AFTER_LABEL}0*{labelled[2]}(?!\d)"
    if _NUMBER.fullmatch(text):
        return rf"(?<!\d)0*{text}(?!\d)"
    return r"[\s_-]+".join(map(re.escape, text.split(" ")))
