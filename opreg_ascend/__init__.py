"""What the Ascend plugins share. It registers nothing, and importing it imports no torch."""
