"""`firstfault` on a day of the past: `python -m tests.releases.clocked TIME stopped|ticking WORD...`."""

import sys
from datetime import datetime

import time_machine

from webapp.cli.main import main

if __name__ == "__main__":
    time, clock, *words = sys.argv[1:]
    with time_machine.travel(datetime.fromisoformat(time), tick=clock == "ticking"):
        main(words)
