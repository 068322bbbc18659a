"""Bases and their memories: the tables, and every way to write, edit, move and delete them."""
