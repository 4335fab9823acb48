"""From a picture of one object to a name, or to unknown."""
