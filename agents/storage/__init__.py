"""Persistence: atomic file I/O, JSON codecs, format migrations, the journal and directory locks."""
