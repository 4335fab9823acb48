"""From frames of one object to its mesh."""
