"""The error of this package, which its callers turn into one about a game or a file."""

from kerasrl.errors import KerasRLError


class WireError(KerasRLError):
    """A message from Unity contradicts itself, an earlier message, or the protocol."""

    def __init__(self, message: str, *, remedy: str | None = None) -> None:
        """`remedy` takes the place of the general advice of whoever completes the message."""
        super().__init__(message)
        self.remedy = remedy
