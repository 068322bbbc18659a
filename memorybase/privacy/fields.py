"""The column types for what users wrote. Every such column uses one, so they can change in one place."""

from typing import Any

from django.db import models


class UserTextField(models.TextField[str, str]):
    pass


class UserJSONField(models.JSONField[Any, Any]):
    pass
