"""The error that users see as a message, without a traceback."""


class UdetError(Exception):
    """Input or set-up was refused. The text names the thing and the cause."""
