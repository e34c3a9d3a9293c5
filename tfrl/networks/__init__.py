"""Torsos and normalisers."""

__all__: list[str] = []
