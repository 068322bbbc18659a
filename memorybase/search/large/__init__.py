"""Searches a scope that is too large for the index cache, with pgvector. It runs on PostgreSQL alone.

`scopes` records which scopes are large, `indexer` is the job that indexes one, and `excerpts` asks that index
for a search's candidates.
"""
