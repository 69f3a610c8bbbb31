"""The failures that are not bugs. Each is shown as one message, with its own exit code."""


class BadInput(Exception):
    """Something that the user can put right. Says what was wrong, where, and what to do."""

    exit_code = 2


class Refused(Exception):
    """The gate kept the live release."""

    exit_code = 3


class Busy(Exception):
    """Another run holds the lake."""

    exit_code = 1
