class InputError(Exception):
    """A fault that the user can fix. The command prints the message with no traceback."""
