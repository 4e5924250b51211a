"""Errors that users see. Each message says what happened and how to fix it."""


class NicanError(Exception):
    """A computation or a service failed. Shown without a traceback."""

    exit_code = 1
    on_every_rank = False
    """Every MPI rank raises it together, so only the first need say so."""


class InputError(NicanError):
    """The user's input cannot be used as it stands."""

    exit_code = 2


class ChangedInput(InputError):
    """A job's input, which the argument names, was edited after the job was submitted."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has changed since the job was submitted. Restore it and run the same "
            "command to resume, or run the changed job in a new folder."
        )


class ManagerAway(NicanError):
    """No manager answered in time."""


class Interrupted(NicanError):
    """The run was asked to stop. What it finished is stored, so it can resume."""

    exit_code = 130


class TimeLimit(Interrupted):
    """The batch allocation is about to end. A batch script can requeue on this exit code."""

    exit_code = 75


class Abandoned(BaseException):
    """The manager has a better place for a task. Let this pass: `Session.map` catches it.

    Like `KeyboardInterrupt` it is no `Exception`, so a task's own error handling leaves it alone.
    """


class Relayout(NicanError):
    """The run stored its state and wants to go on in the layout that the manager picks next."""
