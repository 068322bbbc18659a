"""The insight app."""

from django.apps import AppConfig


class InsightConfig(AppConfig):
    name = "memorybase.insight"
    label = "insight"

    def ready(self) -> None:
        from memorybase.portability.archive.parts import PARTS, QUESTIONS

        PARTS[QUESTIONS.name] = QUESTIONS
