"""Finds secrets, and leaves a keyed digest in the place of each."""
