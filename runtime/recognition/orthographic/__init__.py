"""Describing a point cloud by its orthographic views, and recognising it."""
