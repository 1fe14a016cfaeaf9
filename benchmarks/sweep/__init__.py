"""Every op and fused layer on awkward shapes, beside stock CupyOps."""
