"""Measures what capture keeps, changes and puts in a prompt, through the HTTP API of a real server."""
