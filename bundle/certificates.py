"""Where the bundle's `ssl` finds certificates. OpenSSL itself knows only Debian's place for them.

Installed as `_pycron_certificates`. Setting SSL_CERT_FILE would do, but jobs would inherit it.
"""

import _ssl
import os

_SYSTEM_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_OWN_FILE = os.path.join(os.path.dirname(__file__), "certifi", "cacert.pem")


def set_default_verify_paths(context: _ssl._SSLContext) -> None:
    _ssl._SSLContext.set_default_verify_paths(context)
    if not os.environ.get("SSL_CERT_FILE"):
        usable = (path for path in _SYSTEM_FILES if os.access(path, os.R_OK))
        context.load_verify_locations(next(filter(os.path.getsize, usable), _OWN_FILE))
