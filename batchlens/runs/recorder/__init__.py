"""The tap, which runs inside the training job. It needs only NumPy, and never raises into the job.

On the training thread: `tap` or a trainer's callback -> `recorder` -> `copying` -> a queue.
On the writer thread: `writer` -> `attempt` -> `ring`, which keeps the batches on disk.
"""
