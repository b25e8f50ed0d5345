"""Checks Turnout against its peers and times both. `./dev bench` runs this package."""
