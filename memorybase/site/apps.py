"""The app's configuration. Its label is stored in table names and migrations, so it differs from its name."""

from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "memorybase.site"
    label = "operations"

    def ready(self) -> None:
        # Importing it makes it the Celery application that tasks are sent through.
        from memorybase.site import celery  # noqa: F401
