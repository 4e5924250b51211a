"""The fragment molecular orbital method. `run` and `plan` are for scripts and notebooks."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nican_fmo.api import Result, plan, run, run_series

__all__ = ["Result", "plan", "run", "run_series"]


def __getattr__(name: str) -> Any:
    """The command line imports this package too, and must not wait for the kernels."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nican_fmo import api

    return getattr(api, name)
