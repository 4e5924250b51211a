"""Keep what managers have learnt between runs."""

from pathlib import Path

from pydantic import ValidationError

from nican.base.files import write_text
from nican.base.locks import Lock
from nican.core.history import MAX_ENTRIES, History
from nican.errors import NicanError

_TABLES = ("kinds", "log_speeds", "tuned")


class HistoryFile:
    """Managers in several allocations share the file, so each writes only what it changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.history = self._read()
        self._saved = self.history.model_copy(deep=True)

    def save(self) -> None:
        if self.history == self._saved:
            return
        with Lock(self._path.with_suffix(".lock")).held(timeout_s=1):
            merged = self._read()
            for table in _TABLES:
                saved = getattr(self._saved, table)
                entries = getattr(merged, table)
                entries |= {
                    k: v for k, v in getattr(self.history, table).items() if saved.get(k) != v
                }
                setattr(merged, table, dict(list(entries.items())[-MAX_ENTRIES:]))
            write_text(self._path, merged.model_dump_json(), private=True)
        self._saved = self.history.model_copy(deep=True)

    def _read(self) -> History:
        try:
            return History.model_validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return History()
        except ValidationError:
            raise NicanError(
                f"{self._path} is damaged, or from a newer NICAN. It holds only learnt timings: "
                "move it away to learn them again."
            ) from None
