"""Short-term and working memory: what an agent keeps during a session, and the prompt built from it."""
