"""Exporting a policy as a file that has been seen to act like it.

`exporter.py` is where `Agent.export` leads. It picks one of the classes in `formats.py`, which converts the policy,
opens the result in the runtime that it is meant for, and hands it to the `Check` in `check.py`.
"""
