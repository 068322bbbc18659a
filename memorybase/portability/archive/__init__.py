"""Memorybase's own zip, which holds everything of one or more bases.

`files` writes and reads the zip. `parts` lists what a base consists of, and `base` says what each part must
be able to do.
"""
