from django.apps import AppConfig


class CompatConfig(AppConfig):
    name = "memorybase.compat"
    label = "compat"

    def ready(self) -> None:
        from memorybase.compat.archived import TABLES
        from memorybase.compat.models import Event
        from memorybase.transfer.parts.catalogue import PARTS
        from memorybase.upkeep.holdings import HOLDINGS, Holding, scoped

        HOLDINGS.extend([Holding(scoped(Event, kind=Event.Kind.ADD), long_term=True), Holding(scoped(Event))])
        PARTS.update({table.name: table for table in TABLES})
