"""A night as six Airflow tasks. Each skips what is up to date, so retrying is safe."""

from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, chain

SUBMIT = "spark-submit /opt/slatewise/jobs/{job}.py --config /etc/slatewise/slatewise.toml"

with DAG(
    "slatewise", schedule="0 3 * * *", start_date=datetime(2026, 1, 1, tzinfo=UTC), catchup=False, max_active_runs=1
) as dag:
    chain(
        *(
            # Exit 3 is the gate keeping the live release: not a failure, and not worth retrying.
            BashOperator(
                task_id=job,
                bash_command=SUBMIT.format(job=job),
                skip_on_exit_code=3,
                retries=2,
                retry_delay=timedelta(minutes=10),
            )
            for job in ("ingest", "featurize", "train", "score", "evaluate", "publish")
        )
    )
