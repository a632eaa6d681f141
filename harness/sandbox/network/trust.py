"""The certificate authorities that the host trusts."""

import functools
import re
import ssl
import time
from collections.abc import Mapping
from pathlib import Path

from harness.errors import SettingsError

ADD_THE_CA = (
    "If your company's proxy or server has a CA of its own, add that to this machine's trust store (on Debian and "
    "Ubuntu, copy it to /usr/local/share/ca-certificates/NAME.crt and run update-ca-certificates; on macOS, trust it "
    "in Keychain Access). If SSL_CERT_FILE is set, that bundle counts instead, so add the CA to it"
)

# How OpenSSL, rustls, Node, GnuTLS and Go say that they do not know a CA.
_UNKNOWN_CA = re.compile(
    r"unable to get (local )?issuer|self.signed.cert|unable.to.verify.(the first|leaf)|UnknownIssuer"
    r"|issuer is unknown|server (certificate )?verification failed|signed by unknown authority",
    re.IGNORECASE,
)
_STORE_SECONDS = 30


def host_bundle(env: Mapping[str, str]) -> bytes:
    """As PEM: what `SSL_CERT_FILE` names, or else the system's store, this Python's own bundle and `SSL_CERT_DIR`.

    Raises `SettingsError` if `SSL_CERT_FILE` cannot be read.
    """
    if path := env.get("SSL_CERT_FILE"):
        try:
            return Path(path).read_bytes()
        except OSError as error:
            raise SettingsError(
                f"Cannot read the CA bundle {path}: {error.strerror}. Correct SSL_CERT_FILE, or unset it."
            ) from None
    return _default_bundle(env.get("SSL_CERT_DIR", ""), time.monotonic() // _STORE_SECONDS)


@functools.lru_cache(maxsize=4)
def _default_bundle(folders: str, period: float) -> bytes:
    """It is read again in each `period`, so that a CA which was just added counts without a restart."""
    # Sandboxes need the certificates themselves, which a library that only asks the system for a verdict cannot give.
    import wassima

    wassima.root_der_certificates.cache_clear()
    system = "".join(map(ssl.DER_cert_to_PEM_cert, wassima.root_der_certificates())).encode()
    paths = [ssl.get_default_verify_paths().openssl_cafile, *filter(None, folders.split(":"))]
    everything = b"\n".join([system, *(certificates_in(Path(path)) for path in paths)]).replace(b"\r", b"")
    found = re.findall(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----", everything)
    return b"".join(certificate + b"\n" for certificate in dict.fromkeys(found))


def certificates_in(path: Path) -> bytes:
    """A bundle, or a folder of hashed certificates. What cannot be read gives other programs no trust either."""
    if path.is_dir():
        return b"\n".join(map(certificates_in, path.glob("*.[0-9]")))
    try:
        return path.read_bytes()
    except OSError:
        return b""


@functools.lru_cache(maxsize=8)
def client_context(bundle: bytes) -> ssl.SSLContext:
    """Verifies servers against `bundle`. Parsing one is slow, so callers share the result. Raises `SettingsError`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata=bundle.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError):
        raise SettingsError(
            "The CA bundle is empty, damaged or not in PEM form. Correct SSL_CERT_FILE, or unset it."
        ) from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a company may hand out its proxy's CA without the root
    context.set_alpn_protocols(["http/1.1"])
    context.options |= ssl.OP_NO_RENEGOTIATION
    return context


def tells_of_unknown_ca(text: str) -> bool:
    """Whether an error, ours or another program's, is one that `ADD_THE_CA` mends."""
    return _UNKNOWN_CA.search(text) is not None
