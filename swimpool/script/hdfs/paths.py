"""Paths and URIs, as HDFS reads them."""

import posixpath
import re
from collections.abc import Iterator

SCHEME = re.compile(r"(?:hdfs|viewfs|s?webhdfs):(?://[^/]*|(?=/))", re.IGNORECASE)
FLATTENED = re.compile(r"\w+:/[^/]")  # pathlib makes hdfs:/host/a of hdfs://host/a


def plain(name: str) -> str:
    """Without a URI's scheme and host. Like Hadoop, this takes %, ? and # for plain letters."""
    scheme = SCHEME.match(name)
    return normal(f"/{name[scheme.end() :]}" if scheme else name)


def normal(path: str) -> str:
    return posixpath.normpath(path).replace("//", "/")  # normpath keeps two at the start


def upwards(path: str, top: str) -> Iterator[str]:
    """A path and its folders as far as `top`, or nothing if it lies elsewhere."""
    while f"{path}/".startswith(f"{top.rstrip('/')}/"):
        yield path
        if path == top:
            return
        path = posixpath.dirname(path)
