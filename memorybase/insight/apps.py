from django.apps import AppConfig


class InsightConfig(AppConfig):
    name = "memorybase.insight"
    label = "insight"

    def ready(self) -> None:
        # Importing it registers its kind of job.
        from memorybase.insight import evaluating  # noqa: F401
        from memorybase.insight.archived import QUESTIONS
        from memorybase.insight.models import Question
        from memorybase.transfer.parts.catalogue import PARTS
        from memorybase.upkeep.holdings import FIGURES, HOLDINGS, Holding, scoped

        HOLDINGS.append(Holding(scoped(Question), long_term=True))
        FIGURES[Question._meta.label] = "questions"
        PARTS[QUESTIONS.name] = QUESTIONS
