"""The exceptions that waypost raises."""


class WaypostError(RuntimeError):
    """The base of them all, and any failure that has no class of its own."""


class AgentError(WaypostError):
    """The agent cannot be started or reached, or has ended."""


class VersionError(AgentError):
    """The client, the binary or a checkpoint is of a version that the others do not know."""


class BusyError(WaypostError):
    """Another live job writes to the output."""


class NotRestoredError(WaypostError):
    """The output holds checkpoints that this job has not restored."""


class NotFoundError(WaypostError):
    """There is no such checkpoint."""


class DamagedError(WaypostError):
    """A file is missing, has the wrong size or fails a checksum, and no other checkpoint will do."""


class MismatchError(WaypostError):
    """The checkpoint does not fit the state."""


class DivergedError(WaypostError):
    """Ranks differ in something that they should share."""


class MemoryLimitError(WaypostError):
    """A snapshot would not fit the host's or the container's memory."""


class WaitError(WaypostError):
    """A rank, a host or the storage was awaited for longer than the timeout."""


class UnsupportedError(WaypostError, TypeError):
    """The state holds a value that cannot be saved or restored."""
