import sys

from meshcast.cli.main import main

sys.exit(main())
