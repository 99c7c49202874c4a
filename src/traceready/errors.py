"""The error that traceready raises when it cannot do its job."""


class TracereadyError(Exception):
    """Bad input or a missing dependency. The message names the cause and needs no traceback."""
