"""What a capture tells the sessions, which depend on this package."""

from django.dispatch import Signal

# Sent when a session's messages hold opted-out words. Its arguments are `base`, and `texts`: what each of
# those messages may keep, by its id.
opt_outs_found = Signal()
