"""The logger of the back end, which TILEWRIGHT_LOG turns on along with the library's."""

import logging
import os

log = logging.getLogger("tilewright.torch")
if os.environ.get("TILEWRIGHT_LOG", "") not in ("", "0"):
    _handler = logging.StreamHandler()
    _handler.setFormatter(logging.Formatter("tilewright: %(message)s"))
    log.addHandler(_handler)
    log.setLevel(logging.INFO)
