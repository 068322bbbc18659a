"""The adapter over mem0, and the operator's LLM and embedding providers.

No other package imports mem0, or `hosted`. Start at `adapter.py`.
"""
