from django.apps import AppConfig


class SiteConfig(AppConfig):
    name = "memorybase.site"
    label = "site"
