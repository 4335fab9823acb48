"""The CUDA path. Its arithmetic for each voxel and pixel is that of the CPU kernels."""
