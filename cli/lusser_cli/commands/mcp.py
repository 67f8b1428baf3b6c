from lusser_cli.extras import require_mcp


def command() -> None:
    """Let an assistant read the history: a read-only MCP server on standard input and output.

    Its tools are schema, sql, runs, run and report. sql gives the first 200 rows, and refuses a
    result of over 10,000. runs gives up to 50 runs. An answer has at most 40,000 characters, and
    marks each cut.
    """
    require_mcp()
    from lusser_cli.history_server import make_server
    from lusser_collector import History

    make_server(History()).run()
