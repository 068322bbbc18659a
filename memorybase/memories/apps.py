from django.apps import AppConfig


class MemoriesConfig(AppConfig):
    name = "memorybase.memories"
    label = "memories"

    def ready(self) -> None:
        # Importing them registers their kinds of job.
        from memorybase.memories import bulk, capture, reconcile, reembed  # noqa: F401
        from memorybase.retrieval.large import building  # noqa: F401
