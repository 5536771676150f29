"""A Monte Carlo sweep: the same chips at every point of a grid."""

from memsyn.sweeps.journal import Journal
from memsyn.sweeps.plan import Plan
from memsyn.sweeps.progress import create_progress_bar
from memsyn.sweeps.results import Results, collect_results, read_saved_results, write_csv, write_results_json
from memsyn.sweeps.runner import Runner, Task
from memsyn.sweeps.workers import start_workers


def run_sweep(
    plan: Plan, journal: Journal, workers: int | None, scheduler: str | None, progress: bool
) -> Results:
    """Run the trials that `journal` lacks, and write results.json and results.csv to its directory."""
    directory, is_finished = journal.directory, journal.run.get("trials") == plan.trial_count
    results = read_saved_results(directory, journal.run) if directory and is_finished else None
    if results is None:
        _run_missing_trials(plan, journal, workers, scheduler, progress)
        results = collect_results(journal.read_records(), journal.run, plan.trial_count, directory)
        if directory:
            write_results_json(results, directory)
    # Users edit results.csv, so a finished study's is only written if it is missing.
    if directory and not (is_finished and (directory / "results.csv").exists()):
        write_csv(results.table, directory / "results.csv")
    return results


def _run_missing_trials(
    plan: Plan, journal: Journal, workers: int | None, scheduler: str | None, progress: bool
) -> None:
    completed = {record[:2] for record in journal.read_records()}
    tasks = (Task(point, trial) for trial in range(plan.trial_count) for point in range(len(plan.points)))
    missing = [task for task in tasks if task not in completed]
    if not missing:
        return
    task_count = plan.trial_count * len(plan.points)
    with start_workers(workers, scheduler) as pool, create_progress_bar(progress) as bar:
        progress_id = bar.add_task("training", total=task_count, completed=task_count - len(missing))
        for task, result in Runner(plan.points, plan.data, plan.seed, pool).run(missing):
            journal.add(task, result)
            bar.update(progress_id, advance=1, description="trials")
