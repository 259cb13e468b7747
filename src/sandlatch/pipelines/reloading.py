"""Keeps the rules as this machine's files have them, for code that has no event loop to watch them from."""

import logging
import threading
import time

from sandlatch.detections.rules import load_rules
from sandlatch.schemas.config.rules import RulesConfig
from sandlatch.schemas.errors import SandlatchError

log = logging.getLogger(__name__)

_CHECK_EVERY_S = 5.0
_loading = threading.Lock()
"""A TaskManager's operators are threads of one interpreter, and share the cache of compiled rules."""


class CurrentRules:
    def __init__(self, config: RulesConfig) -> None:
        self._config = config
        with _loading:
            self.rules = load_rules(config)
        self._checked_s = time.monotonic()
        self._complaint = ""

    def refresh(self) -> None:
        """Cheap enough for every record. Files are read on another thread, so events never wait for them."""
        if time.monotonic() - self._checked_s > _CHECK_EVERY_S:
            self._checked_s = time.monotonic()
            threading.Thread(target=self._reload, name="reload-rules", daemon=True).start()

    def _reload(self) -> None:
        with _loading:
            try:
                if self.rules.changed(self._config):
                    self.rules, self._complaint = load_rules(self._config), ""
            except SandlatchError as error:
                if str(error) != self._complaint:
                    log.warning("keeping the rules that were loaded before: %s", error)
                self._complaint = str(error)
