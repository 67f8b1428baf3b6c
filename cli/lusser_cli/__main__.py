import sys

from lusser_cli.main import main

sys.exit(main())
