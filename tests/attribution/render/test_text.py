"""Log text stays text in a rendered diagnosis."""

from markdown_it import MarkdownIt

from attribution.render.markdown import as_markdown
from attribution.render.text import as_text

SECRET = "Zx9qLm27TbVw41KpRs83Yd"


def test_a_log_line_stays_text_in_every_form_of_a_diagnosis(job):
    hostile = f"``` <script>x</script> [a](http://x.test) ![i](x) \x1b]0;title\x07 \u202e hf_{SECRET}"
    diagnosis = job.on("gpu-[1-2]").prints(rank=1, error=f"ValueError: {hostile}").diagnose()

    text, html = as_text(diagnosis, 100, str, str), MarkdownIt().render(as_markdown(diagnosis))

    assert "&lt;script&gt;x&lt;/script&gt;" in html
    assert not any(tag in html for tag in ("<script", "<a ", "<img"))
    assert not any(bad in form for bad in ("\x1b", "\u202e", SECRET) for form in (text, html, repr(diagnosis)))
