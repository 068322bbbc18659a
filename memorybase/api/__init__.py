"""The REST API, under /api/. `endpoint` does what all routes share, and `views` has the routes."""
