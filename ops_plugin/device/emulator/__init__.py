"""The device that runs the CUDA sources on the CPU."""
