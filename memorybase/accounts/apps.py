from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "memorybase.accounts"
    label = "access"
