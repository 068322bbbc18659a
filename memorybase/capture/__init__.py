"""Capture: turns a conversation into memories, in a job. Read `start` first, and then `job`."""
