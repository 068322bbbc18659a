from django.apps import AppConfig


class UpkeepConfig(AppConfig):
    name = "memorybase.upkeep"
    label = "upkeep"

    def ready(self) -> None:
        # Importing them registers their kinds of job.
        from memorybase.upkeep import erasure, protecting, running  # noqa: F401
