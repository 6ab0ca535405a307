"""An exception for each status of amxgemm.h."""


class Error(Exception):
    """The base of this package's exceptions. The message names the cause."""


class InvalidError(Error, ValueError):
    """An argument is malformed. Nothing was written."""


class UnsupportedError(Error):
    """The library or the daemon lacks the pair of types, or the feature."""


class NotFoundError(Error, LookupError):
    """This user has no such weight or model on this daemon, or a damaged one."""


class ExistsError(Error):
    """The name is taken by different content."""


class DeniedError(Error, PermissionError):
    """The caller lacks permission."""


class LimitError(Error):
    """A stated size or quota is exceeded; a retry will fail too."""


class BusyError(Error):
    """The queue is full: wait for a ticket, then retry."""


class NoMemoryError(Error, MemoryError):
    """The system refused memory, here or in the daemon."""


class StillRunningError(Error, TimeoutError):
    """The wait timed out, and the ticket is still valid."""


class UnavailableError(Error, ConnectionError):
    """No daemon answers, or it has stalled."""


class WorkLostError(Error):
    """The daemon died or stalled during work. The output is unspecified, but changes no more."""


BY_STATUS: dict[int, type[Error]] = {
    1: InvalidError,
    2: UnsupportedError,
    3: NotFoundError,
    4: ExistsError,
    5: DeniedError,
    6: LimitError,
    7: BusyError,
    8: NoMemoryError,
    9: StillRunningError,
    10: UnavailableError,
    11: WorkLostError,
}
