"""What every other package builds on: errors, input types, transactions, and the sharing of the processor."""
