"""The largest inputs that are accepted. docs/sources.md lists them for users."""

MAX_FRAME_PIXELS = 4096 * 2160
MAX_PHOTO_PIXELS = 120_000_000
MAX_FRAMES = 200_000
MAX_MESH_BYTES = 512 * 2**20
MAX_MESH_TRIANGLES = 5_000_000
MAX_NAME_CHARACTERS = 200
