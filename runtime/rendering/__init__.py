"""From a mesh to pictures of it, with no display."""
