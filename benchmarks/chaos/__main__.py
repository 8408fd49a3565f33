import sys

from benchmarks.chaos.runs import main

sys.exit(main())
