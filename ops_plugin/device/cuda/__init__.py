"""The device that is a CUDA card: finding it, compiling for it and driving it through CuPy."""
