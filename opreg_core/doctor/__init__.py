"""`opreg doctor`. Plugins' checks use `probes` (imports in child processes) and `system` (files, metadata)."""
