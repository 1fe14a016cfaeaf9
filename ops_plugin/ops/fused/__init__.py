"""Launchers that only fused steps call. They trust their arguments."""
