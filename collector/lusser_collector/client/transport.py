"""One HTTP request to a collector."""

from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from lusser_collector.client.hosts import is_loopback
from lusser_collector.errors import Unavailable

# Only a 503 is tried again, because it alone promises that nothing was done.
_RETRY = Retry(
    status=4,
    connect=0,
    read=0,
    other=0,
    status_forcelist=[503],
    allowed_methods=["POST"],
    backoff_factor=0.2,
    respect_retry_after_header=False,
    raise_on_status=False,
)


class _SystemCertificates(HTTPAdapter):
    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """With no bundle named, urllib3 verifies against the system's, or SSL_CERT_FILE."""


def send(
    url: str, path: str, body: bytes | None, headers: dict[str, str], timeout: float | None
) -> requests.Response:
    """GET, or POST a body. No redirect is followed, so a token goes nowhere else."""
    with requests.Session() as session:
        session.trust_env = False  # a login in .netrc would replace the token
        if not is_loopback(urlsplit(url).hostname or ""):
            session.proxies = requests.utils.get_environ_proxies(url)
        session.mount(f"{urlsplit(url).scheme}://", _SystemCertificates(max_retries=_RETRY))
        method = "GET" if body is None else "POST"
        try:
            return session.request(
                method,
                url + path,
                data=body,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:
            cause: BaseException = error
            while cause.__context__:  # the first error names the cause; the others only wrap it
                cause = cause.__context__
            raise Unavailable(
                f"The collector at {url} does not answer ({cause}). "
                "Start it with `lusser serve`, or check LUSSER_URL."
            ) from None
