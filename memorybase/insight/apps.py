"""The insight app."""

from django.apps import AppConfig


class InsightConfig(AppConfig):
    name = "memorybase.insight"
    label = "insight"

    def ready(self) -> None:
        from memorybase.erasure.tables import RECEIPT_NAMES, TABLES, ErasureTable, rows_by_scope
        from memorybase.insight.models import Question
        from memorybase.portability.archive.parts import PARTS, QUESTIONS

        TABLES.append(ErasureTable(rows_by_scope(Question), long_term=True))
        RECEIPT_NAMES[Question._meta.label] = "questions"
        PARTS[QUESTIONS.name] = QUESTIONS
