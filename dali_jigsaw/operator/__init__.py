"""The Python side of plugins/: build and load the operators, and compile the CUDA kernels."""
