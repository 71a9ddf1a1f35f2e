"""A rendered diagnosis is in plain words, and log text stays text in it."""

from markdown_it import MarkdownIt

from attribution.render.markdown import as_markdown, escape_markdown
from attribution.render.text import as_text

SECRET = "Zx9qLm27TbVw41KpRs83Yd"


def test_a_log_line_stays_text_in_every_form_of_a_diagnosis(job):
    hostile = f"``` <script>x</script> [a](http://x.test) ![i](x) \x1b]0;title\x07 \u202e hf_{SECRET}"
    diagnosis = job.on("gpu-[1-2]").prints(rank=1, error=f"ValueError: {hostile}").diagnose()

    text, html = as_text(diagnosis, 100, str, str), MarkdownIt().render(as_markdown(diagnosis))

    assert "&lt;script&gt;x&lt;/script&gt;" in html
    assert not any(tag in html for tag in ("<script", "<a ", "<img"))
    assert not any(bad in form for bad in ("\x1b", "\u202e", SECRET) for form in (text, html, repr(diagnosis)))


def test_a_diagnosis_shows_titles_and_no_internal_values(job):
    job.on("gpu-[1-2]").trains(until=40).syslog("gpu-2", xid=119, at=40.5).times_out(at=51).ends("TIMEOUT", at=60)
    diagnosis = job.diagnose()

    for shown in (as_text(diagnosis), as_markdown(diagnosis)):
        assert "(timed out): system software" in shown
        assert "GPU firmware error" in shown
        assert "Root cause" in shown
        assert "_" not in shown.partition("Root cause")[0]


def test_a_diagnosis_that_found_no_cause_calls_nothing_the_root_cause(job):
    diagnosis = job.on("gpu-[1-2]").trains(until=10).ends("TIMEOUT", at=300).diagnose()

    assert diagnosis.sub_domain == "unattributed"
    assert ("Best lead" in as_text(diagnosis), "Root cause" in as_text(diagnosis)) == (True, False)


def test_rendered_markdown_mentions_nobody_and_links_to_no_issue():
    text = "@ann @_bo @org/team #12 GH-3 !4 ~bug and 5 % @ noon"

    shown = MarkdownIt().renderInline(escape_markdown(text))

    assert [word for word in text.split()[:7] if word in shown] == []
    assert shown.replace("\u200b", "") == text
