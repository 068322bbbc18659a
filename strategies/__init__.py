"""What capture keeps from a conversation: the strategies, their prompts and the built-in extractors."""
