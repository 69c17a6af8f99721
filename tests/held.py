"""A model that stops in the middle of a training, so that a test can kill its process there."""

import os
import time
from contextlib import suppress
from pathlib import Path

from tests.tiny import Tiny


class Held(Tiny):
    """Notes each fit in the folder `log`. The first process to start a second one is held."""

    log: str = ""

    def learn(self, training, validation):
        earlier = len(list(Path(self.log).glob(f"{os.getpid()}.fit-*")))
        Path(self.log, f"{os.getpid()}.fit-{earlier}").touch()
        if earlier:
            with suppress(FileExistsError):
                Path(self.log, "held").symlink_to(str(os.getpid()))
                time.sleep(120)
        super().learn(training, validation)
