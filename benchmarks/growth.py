"""How the engine's cost grows with the size of the job: python -m benchmarks.growth [case ...]"""

import sys

from benchmarks.compare.arena import arena
from benchmarks.compare.trials import WORKLOADS, Contender

CASES = ["steps", "locks", "children", "sleepers", "events", "stored", "queued"]

if unknown := set(sys.argv[1:]) - set(CASES):
    sys.exit(f"No case named {', '.join(unknown)}. There are {', '.join(CASES)}.")
with arena(with_dbos=False) as place:
    for case in sys.argv[1:] or CASES:
        command = ("benchmarks.compare.growth_cases", case)
        print(place.run(WORKLOADS["atomic"], Contender(case, "shapes"), command=command), flush=True)
