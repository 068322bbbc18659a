from django.apps import AppConfig


class CaptureConfig(AppConfig):
    name = "memorybase.capture"
    label = "memories"

    def ready(self) -> None:
        # Importing them registers their kinds of job.
        from memorybase.capture import job  # noqa: F401
        from memorybase.engine.hosted import reconcile  # noqa: F401
        from memorybase.memories import (
            bulk,  # noqa: F401
            reembed,  # noqa: F401
        )
        from memorybase.search.large import indexer  # noqa: F401
