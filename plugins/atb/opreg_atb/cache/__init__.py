"""Writing tokens into paged caches, and reading whole sequences back."""
