"""One module or folder for each kind of job."""

from hardshot.jobs.kinds import Queue

TASKS = {
    Queue.EVALUATE: "hardshot_worker.tasks.evaluate_queue:EvaluateQueue",
    Queue.TRAIN: "hardshot_worker.tasks.train.job:Train",
}
"""The class that does each queue's jobs. It is made once from a backend and a device, and called
with each attempt. It is named, not imported, because that loads torch."""
