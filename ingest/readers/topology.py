"""Slurm's topology.conf and topology.yaml, and `scontrol show topology`."""

import re
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import islice

import msgspec
from msgspec import Struct

from attribution.encoding import decode
from attribution.hostlist import HostListError
from attribution.topology import ComponentKind, TopologyComponent
from ingest.readers.hosts import HostLists
from ingest.readers.limits import MAX_YAML_BYTES
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, UnreadableError, quoted
from ingest.readers.streams import (
    MAX_PREAMBLE_LINES,
    PROMPT,
    ByteStream,
    TextSample,
    is_preamble,
    read_lines,
    read_whole,
)

CONF_LINE = re.compile(r"\s*(?:SwitchName|BlockName|BlockSizes|AggregatedBlock)\s*=", re.I)
SETTING = re.compile(r'(?<!\w)(\w+)\s*=\s*"?((?!\w+=)[^\s"]*)')
YAML_ENTRY = re.compile(r"^[- ] +topology: *\S", re.M)
YAML_LAYOUT = re.compile(r"^[- ] +(?:tree|block|flat|ring|torus3d):", re.M)


class _Definition(Struct, frozen=True):
    """A switch or block as it is written."""

    kind: ComponentKind
    name: str
    nodes: str
    children: str = ""
    line: int | None = None


class _Switch(Struct):
    switch: str
    nodes: str | list[str] = ""
    children: str | list[str] = ""


class _Block(Struct):
    block: str
    nodes: str | list[str] = ""


class _TopologyLayout(Struct):
    switches: list[_Switch] = []
    blocks: list[_Block] = []


class _Topology(Struct):
    topology: str
    tree: _TopologyLayout | None = None
    block: _TopologyLayout | None = None


def is_topology_conf(sample: TextSample) -> bool:
    text = "\n".join(sample.lines).replace("\\\n", "")
    meant = (line for line in text.split("\n") if line.strip()[:1] not in ("", "#") and not PROMPT.match(line))
    if not any(map(CONF_LINE.match, lines := list(islice(meant, 2 * MAX_PREAMBLE_LINES)))):
        return False
    lines += meant
    others = [line for line in lines if not CONF_LINE.match(line)]
    return len(lines) > len(others) and len(others) * 2 <= len(lines) and is_preamble(others)


def is_topology_yaml(sample: TextSample) -> bool:
    text = "\n".join(sample.lines)
    return "topology:" in text and bool(YAML_ENTRY.search(text, 0, 4096) and YAML_LAYOUT.search(text))


def read_topology_conf(stream: ByteStream) -> ParsedFile:
    warnings = ReadWarnings()
    components = _components(list(_conf_parts(read_lines(stream), warnings)), HostLists(), warnings)
    return _parsed_file("topology.conf", components, warnings)


def read_topology_yaml(stream: ByteStream) -> ParsedFile:
    warnings, host_lists = ReadWarnings(), HostLists()
    components: list[TopologyComponent] = []
    held: dict[tuple[ComponentKind, str], frozenset[str]] = {}
    for topology in _load_yaml(stream):
        for component in _components(list(_yaml_parts(topology)), host_lists, warnings):
            # Components of one name add up, but two topologies may each have a block1 of their own.
            if held.setdefault((component.kind, component.name), component.nodes) != component.nodes:
                component = msgspec.structs.replace(component, name=f"{topology.topology}/{component.name}")
            components.append(component)
    return _parsed_file("topology.yaml", components, warnings)


def _parsed_file(format: str, components: list[TopologyComponent], warnings: ReadWarnings) -> ParsedFile:
    if not components:
        raise warnings.as_error("the topology has no switch or block with nodes.")
    distinct = tuple(dict.fromkeys(components))
    return ParsedFile(kind=FileKind.TOPOLOGY, format=format, components=distinct, warnings=warnings.as_tuple())


def _conf_parts(lines: Iterable[str], warnings: ReadWarnings) -> Iterator[_Definition]:
    continued: list[str] = []
    for number, written in enumerate(lines, 1):
        text = written.partition("#")[0].strip()
        continued.append(text.removesuffix("\\") + (" " if text.endswith(" \\") else ""))
        if text.endswith("\\"):
            continue
        text, line = "".join(continued), number - len(continued) + 1
        continued = []
        settings = {key.lower(): "" if value == "(null)" else value for key, value in SETTING.findall(text)}
        nodes = settings.get("nodes", "")
        if name := settings.get("switchname"):
            yield _Definition(ComponentKind.SWITCH, name, nodes, settings.get("switches", ""), line)
        elif name := settings.get("blockname"):
            yield _Definition(ComponentKind.BLOCK, name, nodes, line=line)
        elif text and not CONF_LINE.match(text) and not PROMPT.match(written):
            warnings.add(f"{quoted(text)} names no switch or block, and was left out.", line)


def _load_yaml(stream: ByteStream) -> list[_Topology]:
    import yaml

    data = read_whole(stream, MAX_YAML_BYTES, "Write its nodes as ranges.", "the YAML")
    text = "\n".join("" if PROMPT.match(line) else line for line in decode(data).split("\n"))
    try:
        # An alias can stand for a list of aliases, and so on without end. Slurm's own files have none.
        if re.search(r"(?:^|[\s\[,{])\*\w", re.sub(r"#.*", "", text)):
            raise UnreadableError("the YAML uses aliases, which are not followed. Write the values out.")
        # The base loader keeps every value as text: a block named 010 or no stays that.
        return msgspec.convert(yaml.load(text, yaml.BaseLoader), list[_Topology])
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise UnreadableError(f"the YAML is malformed: {error.problem}.", line) from error
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError, msgspec.ValidationError) as error:
        raise UnreadableError(f"it is not laid out as topology.yaml is: {str(error)[:200]}.") from error


def _yaml_parts(topology: _Topology) -> Iterator[_Definition]:
    for switch in topology.tree.switches if topology.tree else ():
        yield _Definition(ComponentKind.SWITCH, switch.switch, _joined(switch.nodes), _joined(switch.children))
    for block in topology.block.blocks if topology.block else ():
        yield _Definition(ComponentKind.BLOCK, block.block, _joined(block.nodes))


def _joined(names: str | list[str]) -> str:
    return ",".join(names) if isinstance(names, list) else names


def _components(parts: list[_Definition], host_lists: HostLists, warnings: ReadWarnings) -> list[TopologyComponent]:
    """Expand the definitions. An upper switch holds every node below it."""
    nodes: dict[tuple[ComponentKind, str], set[str]] = {(part.kind, part.name): set() for part in parts}
    below: dict[tuple[ComponentKind, str], list[tuple[ComponentKind, str]]] = {key: [] for key in nodes}
    for part in parts:
        try:
            own, children = host_lists.expand(part.nodes), host_lists.expand(part.children)
        except HostListError as error:
            warnings.add(f"{error}, so {quoted(part.name)} was left out.", part.line)
            continue
        host_lists.count_names((len(own) + len(children)) // 2)
        nodes[part.kind, part.name].update(own)
        below[part.kind, part.name] += [(part.kind, child) for child in children if (part.kind, child) in nodes]
        if unknown := [child for child in children if (part.kind, child) not in nodes]:
            warnings.add(f"switch {quoted(unknown[0])}, below {quoted(part.name)}, is not defined.", part.line)
    try:
        for key in TopologicalSorter(below).static_order():
            host_lists.count_names(sum(len(nodes[child]) for child in below[key]) // 20)
            nodes[key].update(*(nodes[child] for child in below[key]))
            host_lists.count_names(len(nodes[key]) // 2)
    except CycleError as error:
        raise UnreadableError(f"switch {quoted(error.args[1][0][1])} is below itself.") from error
    return [TopologyComponent(kind, name, frozenset(names)) for (kind, name), names in nodes.items() if names]
