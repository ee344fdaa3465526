"""The flash and paged attention ops. Only `declarations`, `docs` and `limits` load without torch."""
