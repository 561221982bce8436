"""Array operations without parameters. Arrays are channels-last, and positions are (x, y)."""
