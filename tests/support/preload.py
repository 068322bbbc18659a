"""Imports what `forks` loads before it forks: whatever is slow to import, and needs no settings."""

import gc
from importlib import import_module

gc.disable()
for name in """
    a2wsgi celery.app.base celery.apps.worker celery.beat celery.bin.celery celery.worker charset_normalizer
    cryptography.hazmat.primitives.ciphers.aead django.contrib.auth.hashers django.core.management
    django.core.handlers.wsgi django.db.migrations django.db.models django.forms django.template.defaulttags
    django.test django.urls django.views.generic environ filelock httpx kombu.transport.redis numpy
    onnxruntime openai phonenumbers posthog prometheus_client psycopg pydantic qdrant_client redis requests
    rich.console simsimd stamina starlette.responses tokenizers tqdm uvicorn uvloop yaml
    memorybase.core.inputs memorybase.privacy.detect.scan memorybase.search.intent memorybase.search.ranking
    strategies.sentences strategies.extractors.statements
""".split():  # noqa: SIM905
    import_module(name)
gc.freeze()
