"""`greenroom link`: a way in to the web shell, for a browser or a phone."""

import ipaddress
import sys
import time
from urllib.parse import urlsplit

from .output import note, report
from .target import AsJson, Target, targeted

LOOPBACK = (
    "A phone cannot reach this link: its address means this machine only. To use one, serve Greenroom "
    "behind HTTPS and set public_url in greenroom.toml."
)


@targeted
def link(target: Target, as_json: AsJson = False) -> None:
    """Print a sign-in link and QR code for the web shell."""
    import segno

    issued = target.client.create_link()
    assert issued.url and issued.credential.expires_at
    if sys.stdout.isatty() and not as_json:
        segno.make(issued.url, error="L").terminal(compact=True, border=2)
    report(issued, issued.url, as_json=as_json)
    minutes = round((issued.credential.expires_at / 1000 - time.time()) / 60)
    note(f"It signs in as {issued.credential.actor}, once, within {minutes} minutes.", "dim")
    if _loopback(urlsplit(issued.url).hostname or ""):
        note(LOOPBACK, "yellow")


def _loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
