"""Each family's sample calls."""
