"""Data sources: files (`files.py`, `readers`) and vendor APIs (`providers`). All yield the same bar schema."""
