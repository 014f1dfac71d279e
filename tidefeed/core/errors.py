"""Errors whose message is written for the person who runs tidefeed."""


class TidefeedError(Exception):
    """Names what was wrong, where, and what to do. The commands print it without a traceback."""


class InvalidEventError(TidefeedError):
    """A record breaks the event contract."""


class DamagedError(TidefeedError):
    """A stored file or record fails its checks."""
