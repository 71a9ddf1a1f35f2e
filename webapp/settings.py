"""Django's settings. A site sets FIRSTFAULT_* variables, listed in docs/running.md, and never edits this file."""

import os
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django_stubs_ext
import environ
from django.core.exceptions import ImproperlyConfigured

from ingest.store.backends import storage_options
from webapp.accounts.provider_settings import check_provider_settings
from webapp.data_folder import (
    DATABASE,
    ENCRYPTION_KEY,
    STORE,
    data_folder,
    encryption_keys,
    make_database_private,
    stored_key,
)

django_stubs_ext.monkeypatch()
env = environ.Env()
env.prefix = "FIRSTFAULT_"


def _url(name: str, *schemes: str) -> str:
    url: str = env.str(name, "")
    if url and url.partition("://")[0] not in schemes:
        raise ImproperlyConfigured(f"FIRSTFAULT_{name} must start with {schemes[0]}://")
    return url


PACKAGE = Path(__file__).resolve().parent
# A wheel carries the two top-level folders inside the package.
ASSETS = PACKAGE / "_assets" if (PACKAGE / "_assets").is_dir() else PACKAGE.parent

DATA_DIR = data_folder()
DATABASE_URL = _url("DATABASE_URL", "postgresql", "postgres", "sqlite")
REDIS_URL = _url("REDIS_URL", "redis", "rediss", "redis+socket")
BASE_URL = _url("BASE_URL", "https", "http").rstrip("/")
SELF_SIGNED_CERTIFICATE = ""  # `serve --tls` sets it, and the set-up page hands it to collectors
RULES_DIR = Path(env.str("RULES_DIR")) if env.str("RULES_DIR", "") else None
MAX_UPLOAD_BYTES: int = env.int("MAX_UPLOAD_BYTES", 50 * 2**30)
REQUESTS_PER_MINUTE: int = env.int("REQUESTS_PER_MINUTE", 30_000)
TRUSTED_PROXIES = [ip_network(proxy.strip(), strict=False) for proxy in env.list("TRUSTED_PROXIES", default=[])]
SSO_HEADER: str = env.str("SSO_HEADER", "")
SSO_ROLE: str = env.str("SSO_ROLE", "")
SSO_GROUPS_HEADER: str = env.str("SSO_GROUPS_HEADER", "")
SSO_DOMAIN: str = env.str("SSO_DOMAIN", "").strip().lstrip("@").lower()
OIDC_ISSUER: str = env.str("OIDC_ISSUER", "").strip()
OIDC_CLIENT_ID: str = env.str("OIDC_CLIENT_ID", "").strip()
# django-environ would take a secret that begins with $ for the name of another variable.
OIDC_CLIENT_SECRET = os.environ.get("FIRSTFAULT_OIDC_CLIENT_SECRET", "").strip()
OIDC_SCOPES: str = env.str("OIDC_SCOPES", "")
OIDC_USER_CLAIM: str = env.str("OIDC_USER_CLAIM", "") or "preferred_username"
OIDC_GROUPS_CLAIM: str = env.str("OIDC_GROUPS_CLAIM", "") or "groups"
check_provider_settings(OIDC_ISSUER, OIDC_CLIENT_ID, OIDC_CLIENT_SECRET)
if SSO_HEADER and not TRUSTED_PROXIES:
    raise ImproperlyConfigured("FIRSTFAULT_SSO_HEADER needs FIRSTFAULT_TRUSTED_PROXIES, or anyone could send it.")
if SSO_ROLE not in ("", "viewer", "reviewer"):
    raise ImproperlyConfigured("FIRSTFAULT_SSO_ROLE must be viewer or reviewer.")
STALL_SECONDS: float = env.float("STALL_SECONDS", 600)
PROBE_STALL_SECONDS: float = env.float("PROBE_STALL_SECONDS", 300)
PROBE_LONG_STALL_SECONDS: float = env.float("PROBE_LONG_STALL_SECONDS", 1800)
PROBE_SLOWDOWN: float = env.float("PROBE_SLOWDOWN", 0.2)
AUTO_DRAIN_CLUSTERS: list[str] = env.list("AUTO_DRAIN_CLUSTERS", default=[])
AUTO_DRAIN_PER_HOUR: int = env.int("AUTO_DRAIN_PER_HOUR", 2)
AUTO_DRAIN_PERCENT: float = env.float("AUTO_DRAIN_PERCENT", 5)
RETENTION_DAYS: int = env.int("RETENTION_DAYS", 0)
RETENTION_BYTES: int = env.int("RETENTION_BYTES", 0)
if not 0 <= RETENTION_DAYS <= 36_500 or RETENTION_BYTES < 0:
    raise ImproperlyConfigured("FIRSTFAULT_RETENTION_DAYS takes 0 to 36500, and FIRSTFAULT_RETENTION_BYTES 0 or more.")
LEASE_SECONDS: float = env.float("LEASE_SECONDS", 60)

DEBUG = env.bool("DEBUG", False)
SECRET_KEY = env.str("SECRET_KEY", "") or stored_key(DATA_DIR, "secret-key")
if 0 < len(env.str("ENCRYPTION_KEY", "").strip()) < 32:
    raise ImproperlyConfigured("FIRSTFAULT_ENCRYPTION_KEY takes 32 characters or more: `openssl rand -hex 32`.")
# Machines that share no data folder already share their secret key, and a backup does not hold that setting.
_keys = {name: key for name in ("ENCRYPTION_KEY", "SECRET_KEY") if (key := env.str(name, "").strip())}
ENCRYPTION_KEYS = encryption_keys(DATA_DIR, list(_keys.values()))
ENCRYPTION_KEY_PLACE = f"FIRSTFAULT_{next(iter(_keys))}" if _keys else str(DATA_DIR / ENCRYPTION_KEY)
# `serve` adds the names of the address that it listens on.
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("ALLOWED_HOSTS", default=[])]
if BASE_URL:
    _base = urlsplit(BASE_URL)
    ALLOWED_HOSTS.append(_base.hostname or "")
    CSRF_TRUSTED_ORIGINS = [f"{_base.scheme}://{_base.netloc}"]
if BASE_URL.startswith("https://"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    SECURE_HSTS_SECONDS = 365 * 86400
    SECURE_SSL_HOST = urlsplit(BASE_URL).netloc
    SECURE_REDIRECT_EXEMPT = [r"^(healthz|readyz|metrics)$"]  # probes and scrapers do not go through the proxy

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "rest_framework",
    "ingest",
    "reliability",
    "webapp.accounts",
    "webapp.pages",
]
MIDDLEWARE = [
    "webapp.attribution_protocol.middleware.take_token_from_path",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "webapp.accounts.proxy.SingleSignOn",
    "django.contrib.messages.middleware.MessageMiddleware",
    "webapp.accounts.identities.keep_access_current",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "webapp.pages.responses.content_security_policy",
    "webapp.pages.responses.explain_wrong_method",
    "webapp.accounts.sessions.name_person_to_browser",
    "webapp.pages.submissions.SaveOnce",
    "webapp.pages.cluster_choice.remember_cluster",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "webapp.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

_database: dict[str, Any] = (
    env.db_url_config(DATABASE_URL)
    if DATABASE_URL
    else {"ENGINE": "django.db.backends.sqlite3", "NAME": str(DATA_DIR / DATABASE)}
)
if _database["ENGINE"].endswith("sqlite3"):
    if _database["NAME"] != ":memory:":
        make_database_private(Path(_database["NAME"]))
    # A deferred transaction that reads and then writes fails at once when another writer is active.
    _database["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 60, "init_command": "PRAGMA journal_mode=WAL"}
    # One upload takes some 200 different statements, so with the default of 128 each is compiled anew every time.
    _database["OPTIONS"]["cached_statements"] = 1024
DATABASES = {"default": {**_database, "CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

STORAGES = {
    "default": storage_options(env.str("STORAGE_URL", "") or str(DATA_DIR / STORE)),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
FILE_UPLOAD_HANDLERS = [
    "django.core.files.uploadhandler.MemoryFileUploadHandler",
    "webapp.uploads.UnnamedFileUploadHandler",
]
FILE_UPLOAD_TEMP_DIR = str(DATA_DIR / "spool")
FILE_UPLOAD_PERMISSIONS = 0o640
DATA_UPLOAD_MAX_NUMBER_FILES = 20_000
DATA_UPLOAD_MAX_NUMBER_FIELDS = 20_100
DATA_UPLOAD_MAX_MEMORY_SIZE = 8 * 2**20  # room for the paths of that many files

STATIC_URL = "/static/"
STATICFILES_DIRS = [ASSETS / "static"]
WHITENOISE_USE_FINDERS = True  # no collectstatic step

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
    "webapp.accounts.proxy.ProxyBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
LOGIN_URL = "/sign-in/"
LOGIN_REDIRECT_URL = "/"
CSRF_FAILURE_VIEW = "webapp.accounts.sessions.refuse_stale_form"

AXES_HANDLER = "webapp.accounts.throttle.SignInHandler"
AXES_USERNAME_CALLABLE = "webapp.accounts.throttle.name_of"
AXES_CLIENT_IP_CALLABLE = "webapp.accounts.throttle.address_of"
AXES_LOCKOUT_CALLABLE = "webapp.accounts.throttle.lockout_response"
AXES_LOCKOUT_PARAMETERS = ["username", "ip_address"]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False  # a refused try must not prolong the wait
AXES_DISABLE_ACCESS_LOG = True
TIME_ZONE = "UTC"
USE_I18N = False

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "webapp.accounts.authentication.BearerTokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_THROTTLE_CLASSES": ["webapp.api.policies.RequestsPerMinute"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "webapp.api.policies.IdPagination",
    "EXCEPTION_HANDLER": "webapp.api.errors.handle_exception",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
}
SPECTACULAR_SETTINGS = {
    "DEFAULT_GENERATOR_CLASS": "webapp.api.schema.SchemaGenerator",
    "TITLE": "Firstfault",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "POSTPROCESSING_HOOKS": [
        "webapp.api.schema.add_structs",
        "webapp.api.schema.fix_nullable_links",
        "webapp.api.webhooks.add_events",
    ],
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_PERMISSIONS": ["rest_framework.permissions.IsAuthenticated"],
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "class": "webapp.log_format.MaskingFormatter",
            "format": "{asctime} {levelname} {name}: {message}",
            "style": "{",
        }
    },
    "filters": {"mail": {"()": "webapp.log_format.MailErrorFilter"}},
    "handlers": {
        "console": {"class": "logging.StreamHandler", "formatter": "plain"},
        "nowhere": {"class": "logging.NullHandler"},
    },
    "root": {"handlers": ["console"], "level": env.str("LOG_LEVEL", "WARNING").upper()},
    "loggers": {
        "authlib": {"level": "INFO"},  # below that, it logs the secret of each sign-in
        "axes": {"level": "ERROR"},
        "django": {"handlers": []},
        "django.request": {"level": "ERROR"},
        # These two would log the URL of an alert target, which is a secret.
        "apprise": {"handlers": ["nowhere"], "level": "DEBUG", "filters": ["mail"], "propagate": False},
        "urllib3": {"level": "ERROR"},
        # And these two that of a webhook.
        "httpx": {"level": "WARNING"},
        "httpcore": {"level": "WARNING"},
    },
}
