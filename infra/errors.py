"""The failures that are not bugs. Each is shown as one message, with its own exit code."""


class BadInput(Exception):
    """An error that the user can fix. Its message says what was wrong, where, and what to do."""

    exit_code = 2


class Refused(Exception):
    """The gate rejected the candidate, and kept the live release."""

    exit_code = 3

    def __init__(self, release: str, reason: str) -> None:
        super().__init__(release, reason)
        self.release, self.reason = release, reason

    def __str__(self) -> str:
        return f"{self.release} was not published: {self.reason}."


class Busy(Exception):
    """Another run is using the lake."""

    exit_code = 1
