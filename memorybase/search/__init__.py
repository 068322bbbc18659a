"""Finds and ranks memories. A search starts in `search.py`, and `query.py` leads on through the rest."""
