"""What the ops share: checks, grids, packed uploads, slices and sequences."""
