"""Looking after a home: retention, pruning, archiving, backups and its status."""
