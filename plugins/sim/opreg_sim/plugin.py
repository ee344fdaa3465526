"""The hooks that opreg calls. This module imports no torch."""
