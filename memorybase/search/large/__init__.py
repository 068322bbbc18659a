"""Searches a scope that is too large for the index cache, with pgvector. It runs on PostgreSQL alone.

`scopes` records which scopes are large and indexes them. `excerpts` asks that index for candidates.
"""
