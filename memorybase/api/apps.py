from django.apps import AppConfig


class ApiConfig(AppConfig):
    name = "memorybase.api"
    label = "api"

    def ready(self) -> None:
        from memorybase.api.idempotency import HOLDING
        from memorybase.erasure.tables import RECEIPT_NAMES, TABLES

        TABLES.append(HOLDING)
        RECEIPT_NAMES["api.Reply"] = "replies"
