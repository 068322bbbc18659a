"""Moves data in and out: imports, exports, archives of bases, and backups of the whole server."""
