"""The dashboard: the pages that people use, drawn by Django and updated in place by htmx.

The templates are in `templates/`, and the scripts and styles in `static/`, at the top of the project.
"""
