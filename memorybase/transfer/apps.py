from django.apps import AppConfig


class TransferConfig(AppConfig):
    name = "memorybase.transfer"
    label = "transfer"

    def ready(self) -> None:
        # Importing it registers its kind of job.
        from memorybase.transfer import importing  # noqa: F401
