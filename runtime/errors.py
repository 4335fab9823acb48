"""The failure that a user can act on."""


class FirstsightError(Exception):
    """One line that names the cause, then the fix."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return " ".join(f"{self.cause}; {self.fix}".splitlines())
