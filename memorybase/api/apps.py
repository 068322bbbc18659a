from django.apps import AppConfig


class ApiConfig(AppConfig):
    name = "memorybase.api"
    label = "api"

    def ready(self) -> None:
        from memorybase.api.idempotency import HOLDING
        from memorybase.upkeep.holdings import FIGURES, HOLDINGS

        HOLDINGS.append(HOLDING)
        FIGURES["api.Reply"] = "replies"
