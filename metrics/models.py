"""The log of searches, and the totals that it is folded into."""

import uuid

from django.db import models


class RetrievalQuerySet(models.QuerySet["Retrieval"]):
    def unfolded(self) -> "RetrievalQuerySet":
        """Returns the searches that are not yet counted in the totals."""
        rows = self.filter(folded=False)
        # Without this bound, a database may walk each base's whole log by the index of bases.
        return rows.filter(bucket__gte=models.Subquery(rows.order_by("bucket").values("bucket")[:1]))


class Retrieval(models.Model):
    """One search by an agent."""

    row = models.BigAutoField(primary_key=True)
    id = models.UUIDField(default=uuid.uuid4)
    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="retrievals", db_index=False)
    at = models.DateTimeField()
    bucket = models.DateTimeField(help_text="The start of the five minutes that `at` falls in.")
    best_score = models.FloatField(null=True)
    successful = models.BooleanField()
    empty_scope = models.BooleanField(help_text="There was no memory to search.")
    failed = models.BooleanField(help_text="The search ended in an error.")
    degraded = models.BooleanField(null=True, help_text="The local copy answered for a hosted base.")
    microseconds = models.BigIntegerField(null=True, help_text="Null if it was not timed.")
    folded = models.BooleanField(default=False, help_text="It is counted in its bucket's row.")
    scores = models.JSONField(null=True, help_text="By strategy: how many results, and their scores' sum.")

    objects = RetrievalQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["base", "bucket"], name="retrieval_by_bucket"),
            models.Index(fields=["bucket"], name="retrieval_unfolded", condition=models.Q(folded=False)),
        ]


class RecallMetrics(models.Model):
    """The searches of one base in one five-minute bucket."""

    base = models.ForeignKey(
        "bases.MemoryBase", models.CASCADE, related_name="recall_metrics", db_index=False
    )
    timestamp = models.DateTimeField()
    total_retrievals = models.PositiveIntegerField(default=0)
    successful_retrievals = models.PositiveIntegerField(default=0)
    empty_scope = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "timestamp"], name="one_row_per_bucket")]


class SearchTotals(models.Model):
    """The totals of one base's folded searches that took about as long as each other. They only rise."""

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+", db_index=False)
    band = models.IntegerField(help_text="The most milliseconds that they took. 0 if not timed.")
    searches = models.BigIntegerField(default=0)
    successes = models.BigIntegerField(default=0)
    empty_scopes = models.BigIntegerField(default=0)
    failures = models.BigIntegerField(default=0)
    fallbacks = models.BigIntegerField(default=0)
    total_microseconds = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "band"], name="one_row_per_band")]


class ScoreTotals(models.Model):
    """The total score of one base's folded search results that one strategy had captured."""

    base = models.ForeignKey("bases.MemoryBase", models.CASCADE, related_name="+", db_index=False)
    strategy = models.CharField(max_length=36, help_text="Its id. Empty for the memories that have none.")
    results = models.BigIntegerField(default=0)
    total = models.FloatField(default=0, help_text="The sum of their scores.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["base", "strategy"], name="one_row_per_strategy")]
