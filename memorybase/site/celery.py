"""The Celery application: `celery -A memorybase.site worker`, and the same for `beat`."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "memorybase.site.settings")

app = Celery("memorybase")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
# Without this, a task sent from any thread but the main one would go to Celery's own default broker.
app.set_default()
