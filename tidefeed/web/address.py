"""Where the web role listens."""

import ipaddress
import socket
from functools import lru_cache

from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import WebSettings


class PortError(TidefeedError):
    """The address cannot be listened on."""


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    """Names are not looked up, since whoever owns a name chooses where it points."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listen(web: WebSettings) -> socket.socket:
    if not is_loopback(web.host) and not (web.token and web.token.get_secret_value()):
        raise TidefeedError(
            f'web.host "{web.host}" can be reached from other machines, so it needs a token; '
            "set TIDEFEED_WEB__TOKEN to a long random text"
        )
    family = socket.AF_INET6 if ":" in web.host else socket.AF_INET
    try:
        return socket.create_server((web.host, web.port), family=family, backlog=2048)
    except OSError as error:
        raise PortError(
            f"the web role cannot listen on port {web.port} of {web.host} ({error.strerror}); "
            "change web.port or web.host"
        ) from None


def url_of(web: WebSettings) -> str:
    """As a browser on this machine reaches it."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(web.host, web.host)
    return f"http://[{host}]:{web.port}" if ":" in host else f"http://{host}:{web.port}"
