"""Checks Turnout against its peers and times both in one run."""
