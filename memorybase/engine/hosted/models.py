"""What we know of mem0's side of each hosted base. None of these tables holds a memory's text."""

from django.db import models
from django.utils import timezone

from memorybase.core import limits


class Mirror(models.Model):
    """The state of one hosted base. It outlives the base until mem0's copies are deleted too."""

    base_id = models.UUIDField(primary_key=True)
    project_id = models.CharField(max_length=limits.LABEL, null=True, help_text="Pinned at first contact.")
    sent = models.BigIntegerField(default=0, help_text="Rises whenever we change something there.")
    holder = models.UUIDField(null=True, help_text="Who is sending or reconciling.")
    held_until = models.DateTimeField(default=timezone.now)
    rest_until = models.DateTimeField(default=timezone.now, help_text="Nothing is sent before this.")
    due_at = models.DateTimeField(help_text="When it is next reconciled, or purged.")
    doubted_at = models.DateTimeField(null=True, help_text="When we last lost the reply to a write.")
    reconciled_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)


class Outgoing(models.Model):
    """A memory that waits to be sent. The row commits with the change, and goes once mem0 has caught up."""

    mirror = models.ForeignKey(Mirror, models.CASCADE, related_name="outgoing", db_index=False)
    row = models.BigIntegerField(db_index=True)
    failures = models.PositiveSmallIntegerField(default=0, help_text="Those that may be its own doing.")
    refusal = models.PositiveSmallIntegerField(null=True, help_text="The status that mem0 rejected it with.")

    class Meta:
        indexes = [models.Index(fields=["mirror", "id"], name="outgoing_in_order")]


class Link(models.Model):
    """Ties a memory to mem0's copy. Memories with the same user and text share one, as mem0 merges them.

    - With a `row` but no `remote_id`, an add was sent and may or may not have been made.
    - A `loose` one is what mem0 extracted for a capture, before the capture kept or dropped it.
    - With neither, it is a tombstone: a copy with its `remote_id` or `marker` is ours to delete.
    """

    mirror = models.ForeignKey(Mirror, models.CASCADE, related_name="links", db_index=False)
    marker = models.UUIDField(db_index=True, help_text="The memory's or the capture job's id, as sent.")
    row = models.BigIntegerField(null=True, unique=True)
    loose = models.BooleanField(default=False)
    shared = models.BooleanField(default=False, help_text="The copy's owner is the shared one.")
    remote_id = models.CharField(max_length=limits.LABEL, null=True, db_index=True)
    wording = models.CharField(
        max_length=32, default="", db_index=True, help_text="A digest of the copy's owner and text, if known."
    )
    details = models.CharField(max_length=32, default="", help_text="A digest of its metadata, if known.")

    class Meta:
        indexes = [
            models.Index(fields=["mirror", "row"], name="link_by_mirror"),
            models.Index(fields=["mirror"], name="link_loose", condition=models.Q(loose=True)),
        ]


class Trouble(models.Model):
    """A fault that the service has now, as any process last saw it. `service.record_fault` writes it."""

    code = models.CharField(max_length=32, primary_key=True)
    detail = models.TextField()
    operation = models.CharField(max_length=16, help_text="The kind of call that last met it.")
    since = models.DateTimeField(auto_now_add=True)
    seen_at = models.DateTimeField(auto_now=True)
