"""Marking the members of public classes that only tfrl itself may use."""

from typing import TypeVar

_Member = TypeVar("_Member")


def internal(member: _Member) -> _Member:
    """Keeps a method out of the API reference, and so out of the promise that programs keep working."""
    vars(member)["is_internal"] = True
    return member
