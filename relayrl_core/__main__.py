import sys

from relayrl_core.cli.main import main

sys.exit(main())
