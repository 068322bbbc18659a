from django.apps import AppConfig


class Mem0ApiConfig(AppConfig):
    name = "memorybase.mem0_api"
    label = "compat"

    def ready(self) -> None:
        from memorybase.portability.archive import parts
        from memorybase.portability.archive.parts import PARTS

        PARTS.update({table.name: table for table in parts.TABLES})
