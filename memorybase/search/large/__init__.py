"""Search in a scope that is too large for the index cache. It runs on PostgreSQL alone."""
