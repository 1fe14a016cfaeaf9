"""The device that runs the CUDA sources on the CPU."""

import os

# In the strict form, which the tests use, the emulator's arrays behave as CuPy's do and not as NumPy's.
# The switch is in the environment so that it reaches subprocesses. It is read once for each process.
STRICT = os.environ.get("CUDA_OPS_STRICT_EMULATOR") == "1"
