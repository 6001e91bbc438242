"""The one exception that a user is meant to see."""


class UserError(ValueError):
    """A mistake in a file, a config or an argument.

    The message names the place, the cause and the remedy in a line or two. The `pedjax` command
    prints it without a traceback and exits with status 2.
    """
