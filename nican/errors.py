"""Errors that users see. Each message says what happened and how to fix it."""


class NicanError(Exception):
    """A computation or a service failed. Shown without a traceback."""

    exit_code = 1


class InputError(NicanError):
    """The user's input cannot be used as it stands."""

    exit_code = 2


class ManagerAway(NicanError):
    """No manager answered in time."""


class Interrupted(NicanError):
    """The run was asked to stop. What it finished is stored, so it can resume."""

    exit_code = 130


class Relayout(NicanError):
    """The run stored its state and wants to go on in the layout that the manager picks next."""

    exit_code = 75
