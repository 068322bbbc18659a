from django.apps import AppConfig


class TransferConfig(AppConfig):
    name = "memorybase.transfer"
    label = "transfer"

    def ready(self) -> None:
        # Importing them registers their kinds of job.
        from memorybase.transfer import loading, undoing  # noqa: F401
