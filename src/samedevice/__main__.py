import sys

from samedevice.cli import main

sys.exit(main())
