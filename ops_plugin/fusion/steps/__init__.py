"""The fused forms of thinc's layers. registry.py, one folder up, says which layer each stands for."""
