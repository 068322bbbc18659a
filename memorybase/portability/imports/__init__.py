"""Imports: `start` keeps the file and queues a job, `job` runs it, `results` shows it, `undo` reverts it."""
