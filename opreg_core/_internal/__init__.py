"""The machinery. Only the core and `opreg` import it, and any release may change it."""
