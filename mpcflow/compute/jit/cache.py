"""numba's cache on disk, made safe to share and to lose. Only `jit` imports it, when it must."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

import locket
from numba.core.caching import FunctionCache

_PATIENCE_SECONDS = 5


class CodeCache(FunctionCache):
    """Whatever goes wrong with the files, the only cost is that the function is compiled again."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError, locket.LockError), self._locked():
            with suppress(Exception):  # unpickling a damaged file can raise anything
                found = super().load_overload(sig, target_context)
                if found is None or found.signature.args == sig:
                    return found
            self.flush()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception), self._locked():
            super().save_overload(sig, data)

    def _locked(self) -> Any:
        """Unlocked, two processes can give one file's name to the code of two signatures."""
        folder = Path(self.cache_path)
        folder.mkdir(parents=True, exist_ok=True)
        return locket.lock_file(str(folder / "numba.lock"), timeout=_PATIENCE_SECONDS)
