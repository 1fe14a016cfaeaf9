"""Private: a module per kernel family, named as its file in kernels/."""
