"""Which tasks the evaluator gives to its workers."""

from types import SimpleNamespace

from opsched import vdevice
from opsched.runtime.store import Store
from opsched.tune.executors import Failure
from opsched.tune.search.bench import Job, build
from opsched.tune.search.costs import Measured
from opsched.tune.search.evaluator import Evaluator


def test_a_job_that_cannot_be_built_is_tried_once_and_a_slow_build_again():
    failures = {"bad": Failure("refused", "no"), "slow": Failure("timeout", "late")}
    calls = []

    def run(task, shared, jobs, **options):
        for n, job in enumerate(jobs):
            calls.append((task.__name__, job.function))
            yield n, failures.get(job.function) if task is build else Measured([], [len(calls)])

    executor = SimpleNamespace(workers=4, machine="here", share=lambda value: value, run=run)
    bench = SimpleNamespace(module=SimpleNamespace(target=vdevice.get("cpu")), threads=1)
    jobs = [(name, Job(name, [{}])) for name in ("bad", "good", "slow")]
    with Store(None) as store:
        evaluator = Evaluator(executor, store, bench, None)
        expected = [failures["bad"], Measured([], [4]), Measured([], [5])]
        assert evaluator.measure(jobs, timeout=30) == expected
        assert evaluator.measure(jobs, timeout=30) == expected
    assert calls[3:] == [("measure", "good"), ("measure", "slow")]
