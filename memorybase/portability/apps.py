from django.apps import AppConfig


class PortabilityConfig(AppConfig):
    name = "memorybase.portability"
    label = "transfer"

    def ready(self) -> None:
        # Importing them registers their kinds of job.
        from memorybase.portability.imports import (
            job,  # noqa: F401
            undo,  # noqa: F401
        )
