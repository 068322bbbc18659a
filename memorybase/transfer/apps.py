from django.apps import AppConfig


class TransferConfig(AppConfig):
    name = "memorybase.transfer"
    label = "transfer"
