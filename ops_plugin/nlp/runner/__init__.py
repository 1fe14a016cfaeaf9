"""Annotates a small batch by replaying the device work of adjacent components as one graph."""
