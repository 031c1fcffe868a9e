"""What runs in a worker process: a launcher, and a preload for workers that others launch.

Neither is needed. The tasks, and the checks of each worker, live in `palm_dist`, so that a plain
`dask worker` can run them.
"""

from palm_dist.cluster.start_up import collect_garbage_seldom

collect_garbage_seldom()
