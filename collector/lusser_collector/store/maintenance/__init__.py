"""Retention, erasing, archiving, compaction and backups."""
