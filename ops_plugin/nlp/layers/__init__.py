"""The fused forms of the layers that spaCy defines."""
