"""The robot's side of signed updates: trust, downloads, installation and rollback."""
