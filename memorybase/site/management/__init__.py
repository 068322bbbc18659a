"""The `memorybase` commands, and what they share."""
