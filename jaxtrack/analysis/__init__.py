"""Results computed from finished tracks."""
