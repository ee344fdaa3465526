"""What the attention families share: layouts, lengths and masks. It declares no op."""
