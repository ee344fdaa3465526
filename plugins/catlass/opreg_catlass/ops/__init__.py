"""Every op, under the path that the vendor also offers."""
