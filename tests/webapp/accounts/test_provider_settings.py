import pytest
from django.core.exceptions import ImproperlyConfigured

from webapp.accounts.provider_settings import check_provider_settings

ISSUER, SECRET = "https://id.example.org/realms/hpc", "plainwordsonly"


@pytest.mark.parametrize(
    ("issuer", "secret", "cause"),
    [
        (ISSUER, "", "also needs FIRSTFAULT_OIDC_CLIENT_SECRET"),
        ("", SECRET, "also needs FIRSTFAULT_OIDC_ISSUER"),
        (ISSUER, f"{SECRET}\nmore", "CLIENT_SECRET must be one line"),
        (SECRET, SECRET, "ISSUER must be an address"),
        ("http://id.example.org", SECRET, "Only a provider on this machine may use http://"),
        (f"https://me:{SECRET}@id.example.org", SECRET, "with no password"),
        ("https://id.example.org:port", SECRET, "ISSUER must be an address"),
        (f"{ISSUER}/.well-known/openid-configuration", SECRET, "the issuer alone"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(issuer, secret, cause):
    with pytest.raises(ImproperlyConfigured, match=cause) as raised:
        check_provider_settings(issuer, "firstfault", secret)

    assert SECRET not in str(raised.value)
