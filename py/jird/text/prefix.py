"""What two prompts have in common, as text or as tokens."""

from collections.abc import Sequence


def common_prefix_length(a: Sequence[object], b: Sequence[object]) -> int:
    """The length of the longest prefix that two sequences of one type share."""
    length, most = 0, min(len(a), len(b))
    for size in (256, 16, 1):  # slices are compared in C
        while length + size <= most and a[length : length + size] == b[length : length + size]:
            length += size
    return length
