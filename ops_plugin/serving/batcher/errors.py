"""Why a batcher refuses a request."""


class BatcherFullError(RuntimeError):
    """Too much is waiting already. The same request may be accepted later."""


class BatcherClosedError(RuntimeError):
    """The batcher takes no more requests."""


class TextTooLongError(ValueError):
    """The text is too long, or would take too long to tokenize, so it will never be accepted."""
