from django.apps import AppConfig


class BasesConfig(AppConfig):
    name = "memorybase.bases"
    label = "bases"
