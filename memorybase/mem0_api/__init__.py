"""The routes of mem0's hosted API, so that mem0's own clients work against this server unchanged."""
