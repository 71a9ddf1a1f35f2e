from attribution.masking import sanitize
from reliability.figures.scope import JobOwners
from tests.attribution.test_masking import FORMS, SECRETS
from webapp.figures.formats import as_data


def test_a_text_in_the_figures_data_is_masked_as_it_is_alone():
    for text in ["lab", "\x1b[31mred", *(form.replace("@", SECRETS[0]).replace("\0", "@") for form in FORMS)]:
        assert as_data(JobOwners((text,), ())) == {"accounts": [sanitize(text)], "users": []}
