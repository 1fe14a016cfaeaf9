"""Private: fused forms of thinc's layers. plan.py says how they replace the originals."""
