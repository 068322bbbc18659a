"""The sessions app. Its label differs from its name, which Django's own sessions app has taken."""

from django.apps import AppConfig


class SessionsConfig(AppConfig):
    name = "memorybase.sessions"
    label = "agent_sessions"

    def ready(self) -> None:
        from memorybase.sessions import opt_outs, signals  # noqa: F401
