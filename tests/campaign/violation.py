class Violation(Exception):
    """A promise that was broken."""

    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise
