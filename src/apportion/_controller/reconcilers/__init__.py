"""What to write next to each kind of object, worked out from its current state."""
