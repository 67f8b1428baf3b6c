"""Files of traces, transcripts and step logs, into the store."""
