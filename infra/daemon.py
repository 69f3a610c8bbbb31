"""What Spark forks its Python workers from, when we start it ourselves.

Spark puts PySpark's zip files and a jar on the workers' path. Python compiles what it imports from them each time,
and reads their directories again before every task. The installed PySpark is the same one, and costs neither.
"""

import gc
import sys

if __name__ == "__main__":
    sys.path[:] = [path for path in sys.path if not path.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()

    import pandas  # noqa: F401 - once here, and not in every worker
    import pyarrow.compute  # noqa: F401
    from pyspark.daemon import manager

    gc.freeze()  # a worker collects its garbage after every task
    manager()
