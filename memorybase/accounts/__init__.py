"""Who may do what: accounts, API keys, the `Caller`, the rate limit and the audit log."""
