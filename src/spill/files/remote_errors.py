"""Sorts an object store's errors into those that last and those that may pass, and takes secrets out of them."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any

from spill.errors import UsageError

_SECRET_NAME = re.compile(r"secret|token|password|key|credential|signature", re.IGNORECASE)
_SHORTEST_SECRET = 4
_USER_OR_QUERY = re.compile(r"(?<=://)[^/\s]*@|\?[^\s\"']*=[^\s\"']*")
_BUSY = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


def scrubbed_text(error: Exception, options: Mapping[str, Any]) -> str:
    """What the error says, without the secrets of the options, of the environment, or in a URL."""
    text = str(getattr(error, "strerror", None) or error) or type(error).__name__
    settings = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "FSSPEC_"))}
    for secret in sorted(_secrets({**settings, **options}), key=len, reverse=True):
        text = text.replace(secret, "***")
    return _USER_OR_QUERY.sub("", text)


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) >= _SHORTEST_SECRET and _names_a_secret(name):
            yield value


def _names_a_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None and not name.endswith("_FILE")


def lasting_failure(error: Exception, url: str, text: str) -> Exception | None:
    """What to raise, or None if another attempt may succeed. `text` is the error's own, scrubbed."""
    kind = type(error).__name__
    if "Credential" in kind or "Token" in kind or kind == "ProfileNotFound":
        advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        return PermissionError(errno.EACCES, f"There are no usable credentials ({text}): {advice}", url)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, "No such bucket" if "bucket does" in text else "No such object", url)
    if isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, f"Access is denied ({text}): check the credentials and their rights", url)
    if kind == "ParamValidationError" or type(error) in (ValueError, TypeError):
        return UsageError(f"{url}: {text.splitlines()[-1]:.300}")
    if isinstance(error, OSError) and _is_refusal(error):
        return OSError(error.errno or errno.EIO, f"The store refused: {text}", url)
    return None


def _is_refusal(error: OSError) -> bool:
    """Whether the store answered, and is neither busy nor broken."""
    if isinstance(error, ConnectionError | TimeoutError) or error.errno == errno.ETIMEDOUT:
        return False
    status = s3_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status is not None and status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _BUSY


def s3_response(error: OSError) -> Mapping[str, Any]:
    """S3's answer, which s3fs keeps in the cause of its error. It is empty for any other error."""
    response = getattr(error.__cause__, "response", None)
    return response if isinstance(response, Mapping) else {}
