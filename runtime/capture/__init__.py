"""Cameras, recordings and files, read as frames, photos and meshes."""
