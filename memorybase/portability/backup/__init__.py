"""Backups of a whole server, and the snapshots of SQLite that are taken before an upgrade."""
