"""The settings for both one machine and a cluster. docs/deployment.md lists the variables."""

import hashlib
import os
from importlib.util import find_spec
from pathlib import Path

from django.utils.csp import CSP

from detector import paths
from webapp.core import environment

HOME = environment.prepare_home(paths.get_home_directory())
PUBLIC_URL = environment.parse_public_url()
REDIS_URL = environment.parse_redis_url()
TRUSTED_PROXIES = environment.parse_networks("IMMLAB_TRUSTED_PROXIES", ["127.0.0.1", "::1"])
DATA_ROOTS = [Path(root).expanduser().resolve() for root in environment.parse_list("IMMLAB_DATA_ROOTS", os.pathsep)]
LEASE_SECONDS = environment.parse_positive_int("IMMLAB_LEASE_SECONDS", 20)
MAX_ATTEMPTS = environment.parse_positive_int("IMMLAB_MAX_ATTEMPTS", 5)
STALL_SECONDS = 60 * environment.parse_positive_int("IMMLAB_STALL_MINUTES", 10)
MAX_UPLOAD_BYTES = environment.parse_positive_int("IMMLAB_MAX_UPLOAD_GB", 64) << 30

DEBUG = False
SECRET_KEY = environment.load_secret_key(HOME)
DATABASES = {"default": environment.parse_database(HOME)}
ROOT_URLCONF = "webapp.urls"
TIME_ZONE = "UTC"
USE_I18N = False

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "ninja",  # Listed so that the API docs use its own files instead of a CDN.
    "webapp.accounts",
    "webapp.jobs",
    "webapp.datasets",
    "webapp.runs",
    "webapp.detection",
    "webapp.releases",
    "webapp.exports",
    "webapp.evaluations",
    "webapp.studies",
    "webapp.labelling",
    "webapp.imports",
    "webapp.notifications",
    "webapp.manual",
]

MIDDLEWARE = [
    "webapp.core.middleware.HealthCheckMiddleware",
    "webapp.core.middleware.PrivateCacheMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "webapp.core.middleware.ApiErrorMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    # Before the CSRF check, which reads the request's body.
    "webapp.accounts.middleware.SignInMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "webapp.core.middleware.UserErrorMiddleware",
    "webapp.runs.middleware.PredictionsRedirectMiddleware",
]

# A wheel carries templates/, static/ and docs/ inside this package; a checkout has them beside it.
_package = Path(__file__).resolve().parent
_assets = _package if (_package / "templates").is_dir() else _package.parent
MANUAL_DIRECTORY = _assets / "docs"
_plotly = find_spec("plotly")
assert _plotly and _plotly.origin

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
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

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static", ("plotly", Path(_plotly.origin).parent / "package_data")]
WHITENOISE_USE_FINDERS = True
WHITENOISE_MAX_AGE = 0  # Browsers revalidate, so an upgrade never leaves them with old scripts.
WHITENOISE_ALLOW_ALL_ORIGINS = False

FILE_UPLOAD_TEMP_DIR = HOME / "tmp"
FILE_UPLOAD_HANDLERS = [
    "django.core.files.uploadhandler.MemoryFileUploadHandler",
    "webapp.core.uploads.LazyUploadHandler",
]
DATA_UPLOAD_MAX_NUMBER_FILES = 1000

LOGIN_URL = "accounts:login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = "accounts:login"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]

# Browsers share cookies between ports, so two installations on one host need different names.
_installation = hashlib.sha256(f"cookie {SECRET_KEY}".encode()).hexdigest()[:8]
SESSION_COOKIE_NAME = f"immlab_session_{_installation}"
CSRF_COOKIE_NAME = f"immlab_csrf_{_installation}"
CSRF_COOKIE_HTTPONLY = True

# Plotly needs inline styles, and blob: and data: to save a chart as an image.
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF, CSP.UNSAFE_INLINE],
    "img-src": [CSP.SELF, "blob:", "data:"],
    "media-src": [CSP.SELF, "blob:"],
    "object-src": [CSP.NONE],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
}

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *environment.parse_list("IMMLAB_ALLOWED_HOSTS")]
BEHIND_TLS = bool(PUBLIC_URL and PUBLIC_URL.scheme == "https")
if PUBLIC_URL:
    ALLOWED_HOSTS.append(str(PUBLIC_URL.hostname))
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL.geturl()]
if BEHIND_TLS:
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"level": "ERROR"},
        "django.security.DisallowedHost": {"level": "CRITICAL"},
        "waitress.queue": {"level": "ERROR"},
        "worker": {"level": "INFO"},
    },
}
