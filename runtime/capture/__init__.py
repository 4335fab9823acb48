"""Cameras, recordings and files, read as frames, photos, meshes and point clouds."""
