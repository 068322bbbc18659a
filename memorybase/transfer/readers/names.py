"""What the fields of a memory are called."""

# In the order of a CSV export's columns.
OWN_FIELDS = (
    *("content", "user_id", "agent_id", "session_id", "tags", "type", "category", "importance", "key"),
    *("state", "created_at", "updated_at", "expires_at", "metadata", "id", "version", "source"),
    *("strategy", "sensitivity", "superseded_by", "confirmations", "confirmed_at"),
)
