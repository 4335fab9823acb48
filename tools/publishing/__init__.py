"""The fleet operator's side of updates: keys, the repository, and what robots offer."""
