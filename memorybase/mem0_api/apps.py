from django.apps import AppConfig


class Mem0ApiConfig(AppConfig):
    name = "memorybase.mem0_api"
    label = "compat"

    def ready(self) -> None:
        from memorybase.erasure.tables import TABLES, ErasureTable, rows_by_scope
        from memorybase.mem0_api.models import Event
        from memorybase.portability.archive import parts
        from memorybase.portability.archive.parts import PARTS

        TABLES.extend(
            [
                ErasureTable(rows_by_scope(Event, kind=Event.Kind.ADD), long_term=True),
                ErasureTable(rows_by_scope(Event)),
            ]
        )
        PARTS.update({table.name: table for table in parts.TABLES})
