import sys

from aioloader.cli.main import main

sys.exit(main())
