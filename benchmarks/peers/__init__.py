"""One adapter for each peer. Each imports only its own library, to keep its memory honest."""
