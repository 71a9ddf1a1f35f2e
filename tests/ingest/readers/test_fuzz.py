"""Whatever the bytes, a file is read or refused: no reader raises anything else."""

import gzip
import json
from contextlib import suppress
from io import BytesIO
from zoneinfo import ZoneInfo

import msgspec
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from ingest.readers.detection import read_file
from ingest.readers.files import SkippedFile, walk_stream
from ingest.readers.node_logs import parse_log_entry
from ingest.readers.results import UnreadableError
from tests.attribution.ranks.recorders import as_json, as_torch_pickle, inspector_files, ras_json
from tests.ingest.feeds.test_lines import FLUENT_BIT, JOURNAL, VECTOR
from tests.ingest.readers import examples
from tests.ingest.readers.given import rules, workbook
from tests.ingest.readers.ranks.test_dumps import BEHIND, DEAD, DUMP, JOB, RAS_TEXT
from tests.ingest.readers.test_files import tar_of, zip_of

DOCUMENTS = [
    {"jobs": [examples.SLURM_JOB]},
    [{"job": 1, "state": "FAILED", "start": 1772203460, "nodes": ["a"], "gpus": 8, "time_limit": 5}],
    json.loads(examples.range_query({"__name__": "DCGM_FI_DEV_XID_ERRORS", "gpu": "0"}, 0, 79)),
    json.loads(examples.dcgmi_diag("memory", {"status": "Fail", "warnings": [{"warning": "x", "error_id": 4}]})),
    {"nodes": [examples.SLURM_NODE]},
    {"__REALTIME_TIMESTAMP": "1772203460000000", "_HOSTNAME": "gpu-02", "MESSAGE": examples.XID},
]
TEXTS = [text.encode() for name, text in vars(examples).items() if name.isupper() and isinstance(text, str)]
TEXTS += [json.dumps(document).encode() for document in DOCUMENTS]
INSPECTED = next(iter(inspector_files(JOB).values()))
DUMPS = [as_torch_pickle(DUMP), as_json(DUMP), ras_json(JOB), RAS_TEXT + DEAD + BEHIND.format(group=0), INSPECTED]
DUMPS = [dump.encode() if isinstance(dump, str) else dump for dump in DUMPS]
SHIPPED = [VECTOR, FLUENT_BIT, JOURNAL]
PACKED = [
    gzip.compress(TEXTS[0], mtime=0),
    zstandard.compress(TEXTS[0]),
    tar_of({"a": TEXTS[0]})[:2048],
    zip_of({"a": TEXTS[0]}),
    workbook(Jobs=[["job", "state"], [1, "FAILED"]]),
    workbook(Outages=[["node", "start", "end"], ["gpu-01", "2026-03-02T08:00:00Z", ""]]),
]
ODD = [*'|,;"[]{}=+-:.\\\n\r\0\x1b ²٣', "9" * 5000, "9" * 18, "1e999", "NaN", "0001-01-01", "9999-12-31", "\\ud800"]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from(ODD),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["set", "number", "id"]), inner),
    max_leaves=4,
)


@st.composite
def damaged(draw, originals):
    data = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        stop = start + draw(st.sampled_from([0, 1, 1, 2, 10, len(data)]))
        data = data[:start] + draw(st.binary(max_size=3) | st.sampled_from(ODD).map(str.encode)) + data[stop:]
    return data


@st.composite
def with_another_value(draw, value):
    if not isinstance(value, dict | list) or not draw(st.integers(0, 7)):
        return draw(json_values)
    changed = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed[key] = draw(with_another_value(value[key]))
    return changed


def assert_read_or_refused(data):
    for file in walk_stream(BytesIO(data), "gpu-01/input"):
        try:
            if isinstance(file, SkippedFile):
                raise UnreadableError(file.reason)
            reading = read_file(file.name, file.stream, rules(), ZoneInfo("Asia/Tokyo"))
        except UnreadableError as error:
            message = str(error)
            assert message.endswith(".")
        else:
            assert msgspec.msgpack.encode(reading)  # it can be stored


@given(st.binary() | st.text().map(str.encode))
def test_any_bytes(data):
    assert_read_or_refused(data)


@given(damaged(TEXTS))
def test_damaged_text(data):
    assert_read_or_refused(data)


@given(damaged(DUMPS))
def test_damaged_dumps(data):
    assert_read_or_refused(data)


@given(st.sampled_from([json.loads(INSPECTED.splitlines()[0]), *SHIPPED]).flatmap(with_another_value))
def test_json_lines_with_a_value_of_the_wrong_kind(entry):
    assert_read_or_refused(f"{json.dumps(entry)}\n".encode() * 2)
    if isinstance(entry, dict):
        with suppress(ValueError, UnreadableError):
            assert parse_log_entry(entry).as_syslog().count(b"\n") == 1


@given(damaged(PACKED))
def test_damaged_archives(data):
    assert_read_or_refused(data)


@given(st.sampled_from(DOCUMENTS).flatmap(with_another_value))
def test_json_with_a_value_of_the_wrong_kind(document):
    assert_read_or_refused(json.dumps(document).encode())
