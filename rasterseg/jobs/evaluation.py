"""The plan of the command `evaluate`."""

from rasterseg.accuracy.compare import evaluate, evaluation_passes
from rasterseg.accuracy.measures import Evaluation
from rasterseg.io.transaction import Transaction
from rasterseg.jobs.job import Job, files_among
from rasterseg.jobs.plan import Plan, Workload
from rasterseg.labels.maps import open_map


class Scoring(Plan[Evaluation]):
    """Compare the map that is the job's image with its labels."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.outputs = {}
        self.inputs = job.inputs + files_among(job.options.get("probabilities"))

    def workload(self) -> Workload:
        passes = evaluation_passes("probabilities" in self.job.options)
        return Workload(open_map(*self.job.images).expand_dims("band"), passes)

    def run(self, outputs: Transaction) -> Evaluation:
        return evaluate(self.job.images[0], self.job.labels, **self.job.options)
