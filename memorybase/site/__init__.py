"""The Django project: settings, URLs, the server, Celery and the commands. No other package imports it."""
