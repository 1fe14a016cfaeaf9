"""Private: the seam between the ops and the hardware. One CuPy side, one emulator side."""
