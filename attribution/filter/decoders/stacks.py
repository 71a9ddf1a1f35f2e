"""Reading the stack below the kernel's report of a blocked task, which says what the task waited for."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import structs

from attribution.events import Event
from attribution.ruleset import RuleSet

_HUNG_TASK = "host.hung_task"
_FRAME = "host.file_system_frame"
_STACK_LINES = 30


def decode_stacks(events: Sequence[Event], rules: RuleSet) -> list[Event]:
    """The frames themselves are left out."""
    modules: defaultdict[tuple[str, str | None], dict[int, str]] = defaultdict(dict)
    for frame in (event for event in events if event.symptom.id == _FRAME):
        modules[frame.file, frame.node][frame.line] = frame.details.get("module", "")
    blocked = rules.symptom("storage.blocked_task")

    def decode(event: Event) -> Event:
        if event.symptom.id != _HUNG_TASK or not blocked:
            return event
        frames, stack = modules[event.file, event.node], range(event.line, event.line + _STACK_LINES)
        module = next((frames[line] for line in stack if line in frames), None)
        return structs.replace(event, symptom=blocked, details=event.details | {"module": module}) if module else event

    return [decode(event) for event in events if event.symptom.id != _FRAME]
