"""Template tags and filters. A template loads each library by the name of its module."""
