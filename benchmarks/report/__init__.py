"""Turns saved results into the tables and the chart of the docs."""
