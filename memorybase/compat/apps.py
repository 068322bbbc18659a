from django.apps import AppConfig


class CompatConfig(AppConfig):
    name = "memorybase.compat"
    label = "compat"

    def ready(self) -> None:
        from memorybase.compat.archived import TABLES
        from memorybase.transfer.parts.catalogue import PARTS

        PARTS.update({table.name: table for table in TABLES})
