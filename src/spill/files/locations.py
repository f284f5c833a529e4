"""Places as text: a local path, or a URL."""

import os
import posixpath
import re
from collections.abc import Iterable
from urllib.parse import unquote

from spill.errors import UsageError

Location = str | os.PathLike[str]


def normalise(location: Location) -> str:
    """One spelling for each place: `file:` URLs become paths, and Flink's S3 schemes become `s3`."""
    text = os.fspath(location)
    if local := re.match(r"file:(?://(?:localhost)?)?(/.*)", text, re.IGNORECASE | re.DOTALL):
        # Flink writes a path as it is, and a browser escapes it.
        as_written, unescaped = local[1], unquote(local[1])
        if not os.path.lexists(as_written) and os.path.lexists(unescaped):
            return unescaped
        return as_written
    return re.sub(r"^s3[apn]?://", "s3://", text, flags=re.IGNORECASE)


def without_credentials(path: str) -> str:
    """Hadoop once took `s3a://KEY:SECRET@bucket`, and a secret may hold a slash."""
    return re.sub(r"^([A-Za-z][A-Za-z0-9+.-]*://)[^/:@]*:(?![0-9]+/)[^@]*@", r"\1", path)


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", path) is not None


def split_url(url: str) -> tuple[str, str, str]:
    """(scheme, authority, the rest). Flink escapes nothing in a path, so `#` and `?` are part of the rest."""
    scheme, _, remainder = url.partition("://")
    authority, _, tail = remainder.partition("/")
    return scheme.lower(), authority, tail


def absolute(location: Location) -> str:
    path = normalise(location)
    if is_url(path) and (without_credentials(path) != path or re.search(r"\?[^/]*=", path)):
        bare = without_credentials(path).partition("?")[0]
        raise UsageError(f"{bare}: a URL may not hold credentials or a query; give credentials in the environment")
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def require_outside(out: str, folders: Iterable[str]) -> None:
    for folder in folders:
        if f"{_canonical(out)}/".startswith(f"{_canonical(folder).rstrip('/')}/"):
            raise UsageError(f"{out} lies inside {folder}, which is only ever read")


def _canonical(path: str) -> str:
    """One spelling for all that lead to the same place. A host is the same with and without its port."""
    if not is_url(path):
        return os.path.realpath(path)
    scheme, authority, tail = split_url(path)
    host = re.sub(r":[0-9]+$", "", authority.lower())
    return f"{scheme}://{host}" + posixpath.normpath("/" + tail.lstrip("/"))
