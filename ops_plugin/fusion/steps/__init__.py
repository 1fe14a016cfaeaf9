"""The fused forms of thinc's layers. fusing.py, one folder up, says which layer each stands for."""
