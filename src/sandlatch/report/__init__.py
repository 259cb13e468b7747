"""One incident as a page, and what the notebooks share with it."""
