"""The error that reaches users as one sentence, with no traceback."""


class MeshcastError(Exception):
    """Something that the user can put right. The message names the cause and the fix."""


class MeshcastWarning(UserWarning):
    """A part of the input was refused, or something had to be assumed."""
