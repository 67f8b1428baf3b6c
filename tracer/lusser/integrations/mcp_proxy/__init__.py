"""The MCP proxy of `lusser guard`. Start at `proxy.py`."""
