"""The Model Context Protocol: the `/mcp` endpoint, its tools, and a bridge for stdio clients."""
