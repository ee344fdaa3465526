"""Checks ops on their declared samples. `plan`, `matching` and `results` need no torch; `engine` runs it all."""
