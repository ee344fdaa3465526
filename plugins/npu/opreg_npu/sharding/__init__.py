"""How DTensor splits the ops of a tensor-parallel transformer over ranks."""
