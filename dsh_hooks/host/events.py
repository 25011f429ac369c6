"""One blinker signal for each kind of event."""

from blinker import Signal


class Signals(dict[type, Signal]):
    def __missing__(self, kind: type) -> Signal:
        return self.setdefault(kind, Signal())

    def emit(self, event: object) -> None:
        """The event itself is the signal's sender."""
        if signal := self.get(type(event)):
            signal.send(event)
