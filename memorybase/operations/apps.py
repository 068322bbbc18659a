from django.apps import AppConfig


class OperationsConfig(AppConfig):
    name = "memorybase.operations"
    label = "operations"
