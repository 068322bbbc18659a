"""The `hosted` engine: mem0's service extracts and ranks, and our tables are its mirror and its fallback.

A write commits here first, with an `Outgoing` row, and `sender` then makes mem0's copy match. `engine`
searches there, `extraction` captures there, and `reconcile` mends whatever has come to differ. Below them,
`remote` is one base's part of the mem0 project, and `service` is the connection.
"""
