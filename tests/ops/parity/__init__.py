"""Runs the table of op cases on any registered thinc backend. docs/parity.md is its manual."""
