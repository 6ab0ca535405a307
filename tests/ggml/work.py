"""What a daemon has been asked to do."""

import re
from typing import NamedTuple


class Work(NamedTuple):
    calls: int
    ops: int


def work_since(ctl, before=(0, 0)):
    metrics = ctl.run("metrics").stdout
    calls = re.search(r'^\w+_requests_total{.*type="submit".*} (\d+)', metrics, re.MULTILINE)[1]
    return Work(int(calls) - before[0], ctl.status()["ops"] - before[1])
