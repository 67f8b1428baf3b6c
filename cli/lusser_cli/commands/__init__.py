"""One module a command: its name is the command's, and its `command` function runs it."""
