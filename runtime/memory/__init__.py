"""The objects that a robot knows, in SQLite."""
