"""Private: the commands."""
