"""The product's settings, with a scratch data folder. FIRSTFAULT_TEST_DATABASE_URL runs the suite on PostgreSQL."""

import atexit
import os
import shutil
import tempfile

_scratch = tempfile.mkdtemp(prefix="firstfault-tests-")
atexit.register(shutil.rmtree, _scratch, ignore_errors=True)

for _name in [name for name in os.environ if name.startswith("FIRSTFAULT_") and "_TEST_" not in name]:
    del os.environ[_name]
os.environ["FIRSTFAULT_DATA_DIR"] = f"{_scratch}/data"
os.environ["FIRSTFAULT_DATABASE_URL"] = os.environ.get("FIRSTFAULT_TEST_DATABASE_URL", "")
os.environ["XDG_CACHE_HOME"] = f"{_scratch}/cache"

from webapp.settings import *  # noqa: E402, F403
from webapp.settings import DATABASE_URL, DATABASES  # noqa: E402

# A file, so that threads share it as they do in the product.
DATABASES["default"]["TEST"] = {"NAME": f"test_firstfault_{os.getpid()}" if DATABASE_URL else f"{_scratch}/test.db"}
# As in the product, a new database is made from the models. tests/releases runs the migrations.
DATABASES["default"]["TEST"]["MIGRATE"] = False
DATABASES["default"]["CONN_MAX_AGE"] = 0
if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF; PRAGMA temp_store=MEMORY"
else:
    DATABASES["default"].setdefault("OPTIONS", {})["options"] = "-c synchronous_commit=off"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each test client would first list all the static files
