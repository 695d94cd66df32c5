"""Serialization of fitted models. docs/saving.md specifies the file format.

`files` is the entry point. `records` converts between objects and JSON records as the `schemas`
direct, and `archive` stores the records and their arrays in a zip file.
"""
