"""Generated objects, and a depth camera that films them on a table."""
