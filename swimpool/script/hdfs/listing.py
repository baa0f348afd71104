"""Reads what `hdfs fsck` lists of files and their blocks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from swimpool.script.hdfs.paths import normal, upwards

# Hadoop 3 puts "replicated: replication=3," or "erasure-coded: policy=RS-6-3-1024k," in the middle.
_FILE = re.compile(r"(.*) \d+ bytes, (?:[\w-]+: ([^,]*), )?\d+ block\(s\)")
_STRIPES = re.compile(r"policy=\D*(\d+)-")
_BLOCK = re.compile(r"\d+\. \S*blk_.* len=(\d+)(.*)")
_ADDRESS = re.compile(r"(\d+\.\d+\.\d+\.\d+):\d+")


def is_listed(line: str) -> bool:
    return bool(_BLOCK.match(line) or _FILE.match(line)) or line.endswith(" <dir>")


def bytes_held(lines: Iterable[str], root: str) -> dict[str, Counter[str]]:
    """For each file and folder, how many of its bytes are at each address."""
    held: dict[str, Counter[str]] = defaultdict(Counter, {root: Counter()})
    owners: list[Counter[str]] = []  # the latest file, and the folders that it is in
    stripes = 1
    for line in lines:
        if block := _BLOCK.match(line):
            for address in set(_ADDRESS.findall(block[2])):
                for owner in owners:
                    owner[address] += -(-int(block[1]) // stripes)
        elif line.endswith(" <dir>"):
            held.setdefault(normal(line.removesuffix(" <dir>")), Counter())
        elif file := _FILE.match(line):
            owners = [held[name] for name in upwards(normal(file[1]), root)]
            coded = _STRIPES.match(file[2] or "")
            stripes = int(coded[1]) if coded else 1
    return held
