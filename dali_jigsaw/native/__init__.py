"""Compile the sources in plugins/ on first use, and launch the CUDA kernels. No DALI."""
