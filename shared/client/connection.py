"""HTTP to one service, with retries. No redirect is followed and no proxy is used."""

import re
import ssl
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Self

import httpx
import tenacity

from shared.errors import InputError, IoSpecError, MexmiError
from shared.protocols.io_spec import ProtocolName, Wire

PATIENCE_SECONDS = 300
"""How long a service that has answered before may keep failing."""
FIRST_CONTACT_TRIES = 4
"""A service that has never answered is more likely mistyped than down."""
MAX_WAIT_SECONDS = 3600
_ERROR_FIELDS = ("error", "error_msg", "msg", "message", "detail")


Auth = httpx.Auth | Callable[[httpx.Request], httpx.Request]
"""Signs a request, or renews a token."""


class Stopped(Exception):
    """The service will answer this key no more."""

    def __init__(self, message: str, out_of_quota: bool) -> None:
        super().__init__(message)
        self.out_of_quota = out_of_quota


class TooLarge(InputError):
    pass


class Refused(InputError):
    """The service did not understand the request."""


class NotFound(Refused):
    pass


class _Transient(Exception):
    pass


class Connection:
    """`timeout` bounds each silence of the service, as httpx's do, and not a whole reply."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        timeout: float = 60,
        key_header: str | None = None,
        auth: Auth | None = None,
    ) -> None:
        self.url = parse_url(url)
        self.origin = str(self.url.copy_with(raw_path=b"", fragment=None)).rstrip("/")
        # httpx would refuse a stray space with a message that quotes the key.
        self._api_key = api_key = api_key and api_key.strip()
        self._has_answered = False
        self.is_ours = False
        """Whether it speaks our own protocols, whichever service a task describes."""
        self.is_trying_out = False
        """Makes every request a trial."""
        self._client = httpx.Client(
            headers=credentials(api_key, key_header, self.url) if api_key else {},
            timeout=httpx.Timeout(timeout, connect=5),
            # A transport of our own ignores proxy variables but still honours SSL_CERT_FILE.
            transport=httpx.HTTPTransport(verify=self.url.scheme == "https" or _no_authorities()),
            follow_redirects=False,
            auth=auth,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        is_trial: bool = False,
        **body: Any,
    ) -> httpx.Response:
        """Return a successful response, or raise what the failure means.

        A trial may well be misunderstood, so for one a 500 is a refusal and is not retried.
        """
        url = self.url.copy_with(path=path)
        give_up_at = time.monotonic() + MAX_WAIT_SECONDS
        while True:
            response = self._send_with_retries(method, url, headers, body, is_trial)
            if response.status_code != 429:
                break
            if time.monotonic() + (wait := _retry_after(response) or 1) > give_up_at:
                raise Stopped(
                    "The service's rate limit would take over an hour to wait out.", False
                )
            time.sleep(wait)
        if response.is_success:
            return response
        raise self._meaning_of(response, path)

    def _send_with_retries(
        self,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str] | None,
        body: dict[str, Any],
        is_trial: bool,
    ) -> httpx.Response:
        def send() -> httpx.Response:
            try:
                response = self._client.request(method, url, headers=headers, **body)
            except httpx.RequestError as error:
                raise _Transient(str(error).rstrip(".") or type(error).__name__) from None
            self._has_answered = True
            if response.headers.get("mexmi-cause") == "disk-full":
                raise MexmiError(f"{self.origin} answered 503: {self.words_of(response)}.")
            if response.status_code == 500 and (is_trial or self.is_trying_out):
                return response
            if response.is_server_error or response.status_code == 408:
                time.sleep(min(_retry_after(response), PATIENCE_SECONDS))
                raise _Transient(f"it answered {response.status_code}, {self.words_of(response)}")
            return response

        def give_up(state: tenacity.RetryCallState) -> bool:
            if self._has_answered:
                return (state.seconds_since_start or 0) > PATIENCE_SECONDS
            return state.attempt_number >= FIRST_CONTACT_TRIES

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            wait=tenacity.wait_exponential(0.2, max=20) + tenacity.wait_random(0, 0.1),
            stop=give_up,
            reraise=True,
        )
        try:
            return retrying(send)
        except _Transient as error:
            raise MexmiError(f"No answer from {self.origin}: {error}.") from None

    def _meaning_of(self, response: httpx.Response, path: str) -> Exception:
        status, words = response.status_code, self.words_of(response)
        if status == 401:
            problem = "rejected the key in" if self._api_key else "needs a key in"
            return InputError(f"{self.origin} {problem} MEXMI_API_KEY.")
        if status in (402, 403):
            return Stopped(f"{words}.", "quota" in words.lower())
        if response.is_redirect:
            return InputError(f"{self.origin}{path} redirects; give the final address as --url.")
        kind: type[InputError] = {404: NotFound, 413: TooLarge}.get(status, Refused)
        if status == 400 and "batch-size must be" in words:  # Triton's max_batch_size.
            kind = TooLarge
        return kind(f"{self.origin}{path} answered {status}: {words}.")

    def unreadable(self, why: Exception | str) -> InputError:
        kind = IoSpecError if isinstance(why, IoSpecError) else InputError
        return kind(f"The reply from {self.origin} cannot be read: {str(why).rstrip('.')}.")

    def words_of(self, response: httpx.Response) -> str:
        try:
            content = response.json()
            words = str(next(content[field] for field in _ERROR_FIELDS if content.get(field)))
        except ValueError, AttributeError, StopIteration:
            words = response.reason_phrase
        # The text is a stranger's, and may echo the key or hold terminal control codes.
        words = words.replace(self._api_key, "[key]") if self._api_key else words
        return "".join(c if c.isprintable() else " " for c in words[:300]).rstrip(". ")


def own_server(url: str, api_key: str) -> Connection:
    (connection := Connection(url, api_key)).is_ours = True
    return connection


def _no_authorities() -> ssl.SSLContext:
    """Plain HTTP needs none, and loading them takes longer than a hundred requests."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def credentials(api_key: str, header: str | None, url: httpx.URL) -> dict[str, str]:
    if not (api_key.isascii() and api_key.isprintable()):
        raise InputError("MEXMI_API_KEY must be printable ASCII on one line.")
    if header and not re.fullmatch(r"[\w-]+", header, re.ASCII):
        raise InputError("MEXMI_KEY_HEADER must be just a header's name, such as X-API-Key.")
    # ModelArts' gateway keeps Authorization for signed requests.
    if header or is_modelarts(url):
        return {header or "x-auth-token": api_key}
    return {"x-auth-token": api_key, "authorization": f"Bearer {api_key}"}


def is_modelarts(url: httpx.URL) -> bool:
    return "/v1/infers/" in url.path


def protocol_of(url: httpx.URL, wire: Wire | None) -> ProtocolName:
    if wire and wire.protocol:
        return wire.protocol
    return "modelarts" if is_modelarts(url) else "v2"


def without_query(url: str) -> str:
    """A gateway's token may travel there."""
    return url.partition("?")[0]


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise InputError("The URL must look like http://HOST:PORT or https://HOST/PATH.")
    if url.userinfo:
        raise InputError("The URL must not hold a password; put the key in MEXMI_API_KEY.")
    return url


def _retry_after(response: httpx.Response) -> float:
    value = response.headers.get("retry-after", "")
    try:
        seconds = (
            float(value)
            if value.isdecimal()
            else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return 0
    return max(seconds, 0)
