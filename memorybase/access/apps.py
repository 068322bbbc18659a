from django.apps import AppConfig


class AccessConfig(AppConfig):
    name = "memorybase.access"
    label = "access"
