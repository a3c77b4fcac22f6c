"""Work that runs in processes or on Dask, shows its progress, and can be resumed."""

from jaxtts_data.jobs.receipts import Receipts
from jaxtts_data.jobs.running import Finished, Task, run, workers_for

__all__ = ["Finished", "Receipts", "Task", "run", "workers_for"]
