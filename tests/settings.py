"""The real settings with a temporary home, so that tests never use the developer's database or broker."""

import atexit
import os
import shutil
import tempfile

import dj_database_url

PRESERVED_PREFIXES = ("IMMLAB_TEST_", "IMMLAB_AXE", "IMMLAB_PEER_PYTHON", "IMMLAB_REQUIRE_ALL")
for name in [name for name in os.environ if name.startswith("IMMLAB_") and not name.startswith(PRESERVED_PREFIXES)]:
    del os.environ[name]
os.environ["IMMLAB_HOME"] = tempfile.mkdtemp(prefix="immlab-test-")
atexit.register(shutil.rmtree, os.environ["IMMLAB_HOME"], ignore_errors=True)
# Playwright runs an event loop in the test's thread, which Django takes for async code.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from webapp.settings import *  # noqa: E402, F403
from webapp.settings import DATABASES  # noqa: E402

# A file, as in production, so that threads and worker processes share it.
DATABASES["default"]["TEST"] = {"NAME": str(DATABASES["default"]["NAME"])}
if url := os.environ.get("IMMLAB_TEST_DATABASE_URL"):
    DATABASES = {"default": dj_database_url.parse(url)}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
