"""Django's settings, read from the environment and from a `.env` file in the working folder."""

import os
from pathlib import Path

import django_stubs_ext
import environ
import platformdirs
from celery.schedules import crontab
from csp.constants import NONE, SELF

from memorybase import __version__
from memorybase.core import keyfiles, limits
from memorybase.site import environment, logs

django_stubs_ext.monkeypatch()

_env_file = Path(os.environ.get("MEMORYBASE_ENV_FILE", ".env"))
if _env_file.is_file():
    environ.Env.read_env(_env_file, encoding="utf-8-sig")

_MAX_DAYS = 36_500
_PACKAGE = Path(__file__).resolve().parent.parent
# The wheel carries templates and static files inside the package, and a clone beside it.
_ASSETS = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent

_data_dir = environment.get_str("MEMORYBASE_DATA_DIR") or platformdirs.user_data_dir("memorybase")
DATA_DIR = environment.prepare_data_dir(Path(_data_dir))
UPLOAD_DIR = DATA_DIR / "uploads"
_default_model_dir = platformdirs.user_cache_path("memorybase") / "models"
MODEL_DIR = Path(environment.get_str("MEMORYBASE_MODEL_DIR") or _default_model_dir).expanduser()
INDEX_CACHE_BYTES = environment.get_int("MEMORYBASE_INDEX_CACHE_MB", 512) * limits.MIB
RATE_LIMIT = environment.get_rate("MEMORYBASE_RATE_LIMIT", "6000/min")
WEB_THREADS = environment.get_int("MEMORYBASE_WEB_THREADS", 32, least=2)
LOG_REQUESTS = environment.get_bool("MEMORYBASE_LOG_REQUESTS")
REDIS_URL = environment.get_redis_url("REDIS_URL")

ENCRYPTION_KEY = environment.get_secret("MEMORYBASE_ENCRYPTION_KEY")
UPKEEP_CRON = environment.get_cron("MEMORYBASE_UPKEEP_CRON", "17 3 * * *")
AUDIT_DAYS = environment.get_int("MEMORYBASE_AUDIT_DAYS", 365, most=_MAX_DAYS)
JOB_DAYS = environment.get_int("MEMORYBASE_JOB_DAYS", 30, most=_MAX_DAYS)
QUERY_DAYS = environment.get_int("MEMORYBASE_QUERY_DAYS", 35, most=_MAX_DAYS)

LLM_PROVIDER = environment.get_str("MEMORYBASE_LLM_PROVIDER")
LLM_MODEL = environment.get_str("MEMORYBASE_LLM_MODEL")
LLM_BASE_URL = environment.get_str("MEMORYBASE_LLM_BASE_URL")
LLM_API_KEY = environment.get_str("MEMORYBASE_LLM_API_KEY")
LLM_PROMPT = environment.get_str("MEMORYBASE_LLM_PROMPT")
LLM_OPTIONS = environment.get_json_object("MEMORYBASE_LLM_OPTIONS")
LLM_TIMEOUT = environment.get_int("MEMORYBASE_LLM_TIMEOUT", 120)
LLM_ATTEMPTS = environment.get_int("MEMORYBASE_LLM_ATTEMPTS", 4)
LLM_MAX_TOKENS = environment.get_optional_int("MEMORYBASE_LLM_MAX_TOKENS")
LLM_PIECE_BYTES = environment.get_int("MEMORYBASE_LLM_PIECE_BYTES", 8_000, least=1_000)
# In a container, the name by which it reaches the machine that the operator calls localhost.
LOCALHOST = environment.get_str("MEMORYBASE_LOCALHOST")

MEM0_API_KEY = environment.get_str("MEM0_API_KEY")
MEM0_BASE_URL = environment.get_http_url("MEM0_BASE_URL")
MEM0_TIMEOUT = environment.get_int("MEMORYBASE_MEM0_TIMEOUT", 10)

# These libraries read their environment once, when they are first imported.
os.environ["MEM0_TELEMETRY"] = "false"
os.environ["MEM0_DIR"] = str(DATA_DIR / "mem0")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("HF_HUB_VERBOSITY", "error")
# Downloads over plain HTTP stop at once on a signal, which those in native code do not.
os.environ.setdefault("HF_HUB_DISABLE_XET", "1")
# GNOME writes a SOCKS 5 proxy with a scheme that the HTTP clients do not know.
for _name, _value in list(os.environ.items()):
    if _name.lower().endswith("_proxy") and _value.startswith("socks://"):
        os.environ[_name] = _value.replace("socks", "socks5", 1)

DEBUG = False
SECRET_KEY = environment.get_str("MEMORYBASE_SECRET_KEY") or keyfiles.read_or_create(DATA_DIR / "secret_key")
_other_hosts = environment.get_list("MEMORYBASE_ALLOWED_HOSTS")
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *_other_hosts]
ROOT_URLCONF = "memorybase.site.urls"
TIME_ZONE = "UTC"
# Only the dashboard's pages are ever in another language.
USE_I18N = True
LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
FORMAT_MODULE_PATH = "memorybase.dashboard.formats"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATA_UPLOAD_MAX_MEMORY_SIZE = limits.BODY_BYTES
# The dialog of a base with the most strategies has about seven fields for each.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 8 * limits.BATCH
FILE_UPLOAD_HANDLERS = [
    "django.core.files.uploadhandler.MemoryFileUploadHandler",
    "memorybase.portability.uploads.UnnamedFileUploadHandler",
]

SECURE_SSL_REDIRECT = environment.get_bool("MEMORYBASE_HTTPS")
FORWARDED_ALLOW_IPS = environment.get_list("FORWARDED_ALLOW_IPS") or ["127.0.0.1", "::1"]
# A health check or a scrape comes straight to the server, past the proxy.
SECURE_REDIRECT_EXEMPT = ["^healthz$", "^metrics$"]
SECURE_HSTS_SECONDS = 365 * 86_400 if SECURE_SSL_REDIRECT else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = SECURE_SSL_REDIRECT
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
CSRF_FAILURE_VIEW = "memorybase.dashboard.views.accounts.handle_csrf_failure"
# A server that answers to no name but this machine's has no HTTPS to insist on.
SILENCED_SYSTEM_CHECKS = [] if SECURE_SSL_REDIRECT or _other_hosts else ["security.W004", "security.W008"]

INSTALLED_APPS = [
    "memorybase.site",
    "memorybase.mem0_api",
    "memorybase.dashboard",
    "memorybase.api",
    "memorybase.insight",
    "memorybase.erasure",
    "memorybase.portability",
    "memorybase.sessions",
    "memorybase.capture",
    "memorybase.engine.hosted",
    "memorybase.search",
    "memorybase.accounts",
    "memorybase.memories",
    "memorybase.jobs",
    "memorybase.privacy",
    "strategies",
    "metrics",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]

MIDDLEWARE = [
    "memorybase.site.middleware.request_id_middleware",
    "memorybase.site.middleware.UntrustedProxyMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "memorybase.site.middleware.PlainHttpCookiesMiddleware",
    "memorybase.site.middleware.RequestContextMiddleware",
    "memorybase.site.middleware.DashboardLocaleMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_ASSETS / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["django.templatetags.i18n", "memorybase.dashboard.templatetags.labels"],
            "context_processors": [
                "memorybase.dashboard.appearance.context_processor",
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [_ASSETS / "static"]
# Files are served from where they were installed, so there is no `collectstatic` step.
WHITENOISE_USE_FINDERS = True

DATABASES = {"default": environment.get_database("DATABASE_URL", DATA_DIR / "memorybase.sqlite3")}

CACHES = {
    "default": {
        "BACKEND": "memorybase.site.cache.SharedCache",
        "LOCATION": REDIS_URL,
        "KEY_PREFIX": "memorybase",
        "OPTIONS": {"socket_connect_timeout": 1, "socket_timeout": 1},
    }
    if REDIS_URL
    else {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 10_000}}
}

AUTH_USER_MODEL = "access.Account"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = "dashboard:login"
LOGIN_REDIRECT_URL = "dashboard:home"
LOGOUT_REDIRECT_URL = "dashboard:login"
# Browsers share cookies between the ports of localhost, where other Django sites may run.
SESSION_COOKIE_NAME = "memorybase_session"
CSRF_COOKIE_NAME = "memorybase_csrf"
LANGUAGE_COOKIE_NAME = "memorybase_language"

# Wrong passwords pause one username at one address, so nobody can lock another person out for long.
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = 5 / 60  # In hours.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_CLIENT_IP_CALLABLE = "memorybase.site.middleware.client_address"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True
AXES_LOCKOUT_TEMPLATE = "auth/paused.html"

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [SELF],
        "img-src": [SELF, "data:"],
        "object-src": [NONE],
        "base-uri": [NONE],
        "form-action": [SELF],
        "frame-ancestors": [NONE],
    }
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": (),
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "memorybase.api.errors.exception_handler",
    "UNAUTHENTICATED_USER": None,
    "URL_FORMAT_OVERRIDE": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Memorybase",
    "DESCRIPTION": "Long-term memory for AI agents. Send a key as `Authorization: Bearer KEY`.",
    "VERSION": __version__,
    "OAS_VERSION": "3.1.0",
    "PATH_CONVERTER_OVERRIDES": {"id": {"type": "string", "format": "uuid"}},
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
    "PREPROCESSING_HOOKS": ["memorybase.api.openapi.describe_routes"],
    "POSTPROCESSING_HOOKS": ["memorybase.api.openapi.add_components"],
}

CELERY_BROKER_URL = REDIS_URL or "memory://localhost/"
# A request does not wait for a Redis that is down: the sweeper sends its job later.
CELERY_BROKER_TRANSPORT_OPTIONS = (
    {"socket_connect_timeout": 2, "max_retries": 0} if REDIS_URL else {"polling_interval": 0.02}
)
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
# Threads share one copy of the models, which release the GIL while they run.
CELERY_WORKER_POOL = "threads"
CELERY_WORKER_CONCURRENCY = environment.get_int("MEMORYBASE_WORKER_THREADS", 4, least=2)
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
# Every periodic task may run late or twice, so the schedule needs no file.
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"
CELERY_BEAT_SCHEDULE = {
    task: {"task": task, "schedule": seconds, "options": {"expires": seconds}}
    for task, seconds in {
        "jobs.sweep": 10,
        "operations.pulse": 10,
        "capture.weigh_writes": 10,
        "capture.unflag_outlived": 60,
        "hosted.send": 3,
        "hosted.probe": 10,
        "hosted.reconcile_due": 30,
        "sessions.end_idle": 15,
        "sessions.drop_expired": 3600,
        "metrics.fold": 30,
        "metrics.prune": 3600,
        "bases.prune_changes": 3600,
        "api.prune_replies": 3600,
        "upkeep.sweep": 60,
        "transfer.prune_uploads": 300,
    }.items()
}
if UPKEEP_CRON:
    _schedule = crontab.from_string(UPKEEP_CRON)
    CELERY_BEAT_SCHEDULE["upkeep.run"] = {"task": "upkeep.run", "schedule": _schedule, "options": {}}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": logs.Formatter}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        "memorybase.requests": {"level": "INFO" if LOG_REQUESTS else "WARNING"},
        "django.request": {"level": "ERROR", "filters": [logs.has_traceback]},
        "django.security.DisallowedHost": {"filters": [logs.explain_refused_host]},
        # mem0 logs the text of memories, and its failures reach us as exceptions.
        "mem0": {"level": "CRITICAL"},
        # It would log every retry. Whoever retries logs the outcome.
        "stamina": {"level": "ERROR"},
    },
}
