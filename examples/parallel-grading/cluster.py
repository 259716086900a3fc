"""Usage: python cluster.py CLASS [SCHEDULER]

Grades as grade.py does, on the workers of a Dask scheduler, or without one on a local cluster.
"""

import sys
from pathlib import Path
from typing import Any

import distributed
import grade

if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    sources, tests = grade.read_class(Path(sys.argv[1]))
    # Dask's client is not typed.
    connect: Any = distributed.Client
    with connect(sys.argv[2]) if sys.argv[2:] else connect(n_workers=2, dashboard_address=None) as client:
        client.upload_file(grade.__file__)
        futures = client.map(grade.grade, list(sources.values()), tests=tests, pure=False)
        grade.show(sources, client.gather(futures))
