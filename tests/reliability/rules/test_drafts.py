import pytest
import re2
from django.core.exceptions import ValidationError
from msgspec.structs import replace

from ingest.models import Stream
from reliability.rules import saved
from reliability.rules.drafts import draft_from_lines, draft_in
from reliability.rules.error_lines import ErrorLine, stored_line

SECRET = "hf_" + "Zq7" * 10
# A line, the same error from another job, and a different error.
LINES = [
    (
        "3: [rank12]: RuntimeError: lease 41 on /data/a.bin was revoked by cache-07 after 30.5 s",
        "RuntimeError: lease 9 on /b was revoked by cache-112 after 1e+03 s",
        "RuntimeError: lease 9 on /b was granted by cache-112 after 2 s",
    ),
    (
        f"[2026-03-02 10:00:00] FATAL (broker) [x*] refused token={SECRET} at 2026-03-02 10:00:01 for $5?",
        "FATAL (broker) [x*] refused token=abcdefgh at 2027-01-01T00:00:00Z for $77?",
        "FATAL broker x refused token=abcdefgh at noon for 5",
    ),
    ("KeyError: 'labels'", "[rank1]: KeyError: 'labels'", "KeyError: 'mask'"),
    ('Fehler:  „Tresor“ \\ "zu" {x}\tC++', 'Fehler: „Tresor“ \\ "zu" {x} C++', "Fehler: Tresor"),
    ("the vault is sealed " + "and stays so " * 70, "the vault is sealed " + "and stays so " * 30, "the vault is open"),
]


def drafted(*texts, source="job"):
    return draft_from_lines([ErrorLine(text, source, None, None) for text in texts], "storage")


@pytest.mark.parametrize(("line", "same", "other"), LINES)
def test_a_pattern_matches_the_same_error_from_any_job_and_no_other(line, same, other):
    draft = drafted(line)

    assert [bool(re2.search(draft.pattern, text)) for text in (line, same, other)] == [True, True, False]
    assert SECRET not in draft.pattern + draft.title
    assert replace(draft_in(draft.as_toml()), key="") == draft


def test_drafts_pass_the_checks_of_a_saved_rule(db):
    syslog = drafted("Mar  2 11:58:10 gpu-02 kernel: [ 12.345] tray 4: coolant found", source="syslog")

    checked = saved.check("All", "\n".join([*(drafted(line).as_toml() for line, *_ in LINES), syslog.as_toml()]))

    rule = next(rule for rule in checked.after.rules if rule.id.startswith("site-tray"))
    assert (len(checked.ids), rule.programs, rule.pattern) == (12, ("kernel",), r"tray [\d.eE+-]+: coolant found")


def test_what_several_lines_quote_differently_becomes_a_wildcard():
    assert drafted("volume 'a' is sealed", "volume 'b' is sealed").pattern == "volume '.+' is sealed"


def test_a_line_without_fixed_words_gives_no_draft():
    with pytest.raises(ValidationError, match="too few fixed words"):
        drafted("[rank3]: 12345 0x7f /a/b")


def test_a_file_with_more_than_the_form_holds_is_not_taken_for_a_draft():
    toml = drafted("the vault is sealed").as_toml()

    assert [draft_in(text) for text in ("# ours\n" + toml, toml + 'unless = "test"\n', "")] == [None] * 3


def test_a_line_is_drafted_as_the_rules_see_it_whatever_wraps_it(send, cluster):
    files = {
        "slurm-1.out": '{"log":"the \\"vault\\" is sealed\\n","stream":"stderr","time":"2026-03-02T10:00:00Z"}\n',
        "slurm-2.out": '2026-03-02T10:00:00.1Z stderr F the "vault" is sealed\n',
        "journal.json": '{"__REALTIME_TIMESTAMP":"1772445600000000","_HOSTNAME":"gpu-01","SYSLOG_IDENTIFIER":"bmc",'
        '"MESSAGE":"the \\"vault\\" is sealed"}\n',
    }
    send(cluster, files)

    patterns = [draft_from_lines([stored_line(stream, 1)]).pattern for stream in Stream.objects.all()]

    assert patterns == ['the "vault" is sealed'] * 3
