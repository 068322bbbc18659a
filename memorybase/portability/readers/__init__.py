"""Reads the memories in a file, whatever program or person wrote it. `formats.open_file` is the way in."""
