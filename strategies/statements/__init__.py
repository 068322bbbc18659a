"""What a memory states, and how two memories bear on each other. All by rule, in English and Chinese."""
