"""The marks by which an output folder says which of its names are ours."""

OWNED = "store/ssmk-owned"
"""Holds a file for each name at the top of an output folder that the job has written."""
