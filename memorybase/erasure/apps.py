from django.apps import AppConfig


class UpkeepConfig(AppConfig):
    name = "memorybase.erasure"
    label = "upkeep"

    def ready(self) -> None:
        # Importing them registers their kinds of job.
        from memorybase.erasure import (
            erase,  # noqa: F401
            protection,  # noqa: F401
            upkeep,  # noqa: F401
        )
