"""Failures that a user can act on. Each message is one sentence that names the cause."""


class MexmiError(Exception):
    """The run could not finish."""

    exit_code = 3


class InputError(MexmiError):
    """A file, option or request is wrong."""

    exit_code = 2


class LimitError(InputError):
    """An input is past a stated limit."""


class IoSpecError(InputError):
    """An option that says how someone's model is fed or read is missing or wrong."""
