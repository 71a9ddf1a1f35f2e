"""Classifies errors that no rule knows, by their words, their exception type and the frame that raised them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from attribution.events import Event
from attribution.rule_schema import Lexicon, LexiconComponent, Trait, find_words
from attribution.ruleset import RuleSet

# The points for a component's name, and again for a failure word. A loose word has other meanings too.
SPECIFIC_WORD_POINTS, LOOSE_WORD_POINTS = 2, 1
# The points for a fitting exception or frame, and for a fitting errno.
SOURCE_POINTS, ERRNO_POINTS = 1, 3
# The penalties for an exception with which programs reject their input, and for talk of settings or the web.
BAD_INPUT_PENALTY, APPLICATION_TOPIC_PENALTY = 1, 2
MIN_POINTS_TO_BLAME = 3

_QUOTATION = re.compile(r"""(?<!\w)(['"`])(?!/)[^'"`]{0,200}\1""")
_SENTENCE_END = re.compile(r"(?<=[\w)])[.;!?]\s+")
_PATH = re.compile(r"(?<![\w:])(/\w*)[\w./-]*")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[._]")
_NUMBER_OR_PLACE = re.compile(
    r"\S*[\d/]\S*|\b(?:on|at|of|to|for|from|in|between|behind) (?:(?:the|this|its|peer|host|node|rank) )*[\w.-]+"
    r"|\b(?:is|are|was|were|has|have|had|been|an?|the)\b"
)
_ERRNO = re.compile(r"(?i)\b(?:errno|os error)[ :=]+(\d{1,3})\b")
_DIGITS = re.compile(r"(?<!rrno )(?<!rrno \d)(?<!rrno \d\d)\d+")


class ErrorClassification(NamedTuple):
    failed: tuple[LexiconComponent, ...]  # the components with the most points, if they have enough
    topics: tuple[str, ...]
    trait: Trait | None


def classify_unknown(events: Sequence[Event], rules: RuleSet) -> list[Event]:
    known: dict[tuple[str, ...], ErrorClassification] = {}  # every rank may raise the same error

    def classify(event: Event) -> Event:
        error = event.details.get("name", ""), event.details.get("message", event.match.text), event.match.frame
        if event.has(Trait.EXCEPTION) and "message" not in event.details:
            error = error[0], "", error[2]
        if (key := (error[0], _DIGITS.sub("0", error[1]), error[2])) not in known:
            known[key] = classify_error(*error, rules.lexicon)
        failed, topics, trait = known[key]
        symptom = event.symptom
        if failed:
            symptom = rules.symptoms[failed[0].emits] if len(failed) == 1 else rules.findings["several_components"]
        elif trait and trait not in symptom.traits and event.has(Trait.EXCEPTION):
            symptom = structs.replace(symptom, traits=(*symptom.traits, trait))
        return structs.replace(event, symptom=symptom, topics=topics)

    return [classify(event) if event.has(Trait.CATCH_ALL) and event.is_fault else event for event in events]


def classify_error(name: str, message: str, frame: str, lexicon: Lexicon) -> ErrorClassification:
    """`name` is the exception's name, or empty if the error is no exception."""
    short_name, name_words = name.rpartition(".")[2], _WORD_BREAK.sub(" ", name.replace("Runtime", ""))
    words = _PATH.sub(r"\1", _QUOTATION.sub("…", message))
    about = f"{short_name} {name_words} {message}"
    named = [part for part in lexicon.components if find_words((*part.names, *part.loose_names, *part.topics), about)]
    topics = tuple(glob for component in named for glob in component.covers)
    if lexicon.mentions("mistakes", short_name) or lexicon.mentions("tensor-misuse", message):
        return ErrorClassification((), topics, Trait.MISTAKE)
    refuses = lexicon.mentions("refusals", short_name)
    sentences = [sentence for sentence in _SENTENCE_END.split(words) if not lexicon.mentions("guesses", sentence)]
    about_application = lexicon.mentions("own-affairs", " ".join([name_words, *sentences[:1]]))
    penalty = BAD_INPUT_PENALTY * refuses + APPLICATION_TOPIC_PENALTY * about_application
    source = f"{name_words} {frame.partition(', line')[0]} {frame.rpartition(' in ')[2]}"
    points = {
        component: _component_points(component, sentences, source, message, lexicon) - penalty
        for component in lexicon.components
        if component.emits
    }
    most = max(points.values(), default=0)
    failed = tuple(component for component in points if points[component] == most >= MIN_POINTS_TO_BLAME)
    return ErrorClassification(failed, topics, None if refuses and message and not topics else Trait.VAGUE)


def _component_points(
    component: LexiconComponent, sentences: Sequence[str], source: str, message: str, lexicon: Lexicon
) -> int:
    """The component's name and a failure word must share a sentence, unless the exception or frame names it."""
    fits = bool(find_words((*component.libraries, *component.names), source))
    points = 0
    for sentence in sentences:
        own_name, loose_names = find_words(component.names, sentence), find_words(component.loose_names, sentence)
        general = lexicon.lists["failures"].words
        for failures, weight in (
            (find_words(component.failures, sentence), SPECIFIC_WORD_POINTS),
            (find_words(general, sentence), LOOSE_WORD_POINTS),
        ):
            named = (
                SPECIFIC_WORD_POINTS
                if own_name
                else LOOSE_WORD_POINTS * any(_is_subject(n, f, sentence) for n in loose_names for f in failures)
            )
            if failures and (named or fits):
                points = max(points, named + weight + SOURCE_POINTS * fits)
    errno = _ERRNO.search(message)
    return points + ERRNO_POINTS * bool(errno and int(errno[1]) in component.errnos)


def _is_subject(name: re.Match[str], failure: re.Match[str], sentence: str) -> bool:
    """A loose name counts only if little besides a number or a place stands between it and the failure word."""
    first, second = sorted((name, failure), key=lambda found: found.start())
    between = _NUMBER_OR_PLACE.sub("", sentence[first.end() : second.start()].lower())
    return len(re.findall("[a-z]+", between)) <= (0 if ":" in between else 2)
