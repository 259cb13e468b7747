"""The errors that reach a person as a message instead of a traceback."""


class SandlatchError(Exception):
    """Bad usage, bad configuration or an unusable file. The message names the cause and, if it can, the fix."""


class BadRecordError(ValueError):
    """One record cannot be read. It goes to rejects with this reason, and the rest of its file goes on."""
