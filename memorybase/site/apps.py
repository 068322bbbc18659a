from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "memorybase.site"
    label = "operations"

    def ready(self) -> None:
        # Importing it makes it the application that tasks are sent through.
        from memorybase.site import celery  # noqa: F401
