from lusser_cli.extras import require_mcp


def command() -> None:
    """Let an assistant read the history: a read-only MCP server on standard input and output."""
    require_mcp()
    from lusser_cli.history_server import make_server
    from lusser_collector import History

    make_server(History()).run()
