"""The real settings, on a scratch data folder and deaf to the developer's own configuration."""

import atexit
import os
import shutil
import tempfile

for name in list(os.environ):
    ours = (
        name.startswith(("MEMORYBASE_", "MEM0_", "OPENAI_", "OPENROUTER_")) and name != "MEMORYBASE_MODEL_DIR"
    )
    if ours or name in ("DATABASE_URL", "REDIS_URL"):
        del os.environ[name]
if os.environ.get("TEST_DATABASE") == "postgresql":
    from tests.support.databases import cluster

    os.environ["DATABASE_URL"] = cluster().url()
os.environ["MEMORYBASE_ENV_FILE"] = os.devnull
os.environ["MEMORYBASE_DATA_DIR"] = tempfile.mkdtemp(prefix="memorybase-test-")
atexit.register(shutil.rmtree, os.environ["MEMORYBASE_DATA_DIR"], ignore_errors=True)

from memorybase.site.settings import *  # noqa: E402, F403
from memorybase.site.settings import DATA_DIR, DATABASES  # noqa: E402

if "DATABASE_URL" not in os.environ:
    # A file, as in production: an in-memory database locks differently.
    DATABASES["default"]["TEST"] = {"NAME": DATA_DIR / "test.sqlite3"}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Otherwise each test's client lists every static file.
WHITENOISE_AUTOREFRESH = True
