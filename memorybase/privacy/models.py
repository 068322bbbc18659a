"""The table of data keys."""

from django.db import models


class DataKey(models.Model):
    """The key that encrypts one base's text, stored wrapped by the master key.

    The server has one too, which encrypts what belongs to no base, and keys the digests.
    """

    id = models.CharField(max_length=16, primary_key=True, help_text="Each sealed value names it.")
    base = models.OneToOneField("bases.MemoryBase", models.CASCADE, null=True, related_name="+")
    of_server = models.BooleanField(
        null=True, unique=True, help_text="True in one row, and null in the rest."
    )
    wrapped = models.BinaryField(help_text="The key, sealed with the master key.")
