"""Writing and reading paged caches."""
