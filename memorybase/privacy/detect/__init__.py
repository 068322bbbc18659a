"""Finds personal data and credentials in a text, in linear time."""

from memorybase.privacy.detect.findings import Finding
from memorybase.privacy.detect.scan import find

__all__ = ["Finding", "find"]
