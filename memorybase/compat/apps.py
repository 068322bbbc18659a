from django.apps import AppConfig


class CompatConfig(AppConfig):
    name = "memorybase.compat"
    label = "compat"
