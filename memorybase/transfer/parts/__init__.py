"""The parts of a base that travel in an archive. `catalogue` lists them."""
