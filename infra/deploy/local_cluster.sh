#!/usr/bin/env bash
# Starts a Spark standalone master, two workers and an S3 server, all on loopback; runs a command; stops them.
#   infra/deploy/local_cluster.sh COMMAND…
# Needs the environment active, and SeaweedFS's `weed` (conda-forge: seaweedfs) on PATH.
# The command gets CLUSTER_URL and S3_ENDPOINT, and an empty bucket named `slatewise`.
set -euo pipefail
work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$work"' EXIT

export CLUSTER_URL=spark://127.0.0.1:17077 S3_ENDPOINT=http://127.0.0.1:18333 SPARK_LOCAL_IP=127.0.0.1
export AWS_ACCESS_KEY_ID=local AWS_SECRET_ACCESS_KEY=local-only-secret AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
PYSPARK_PYTHON=$(command -v python)
export PYSPARK_PYTHON

weed server -dir="$work" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.port=19433 -master.telemetry=false \
  -master.volumeSizeLimitMB=256 -volume.port=18180 -volume.max=64 -volume.preStopSeconds=0 -filer.port=18988 -s3 -s3.port=18333 -s3.port.iceberg=0 >"$work/s3.log" 2>&1 &
spark-class org.apache.spark.deploy.master.Master --host 127.0.0.1 --port 17077 --webui-port 0 >"$work/master.log" 2>&1 &
for worker in 1 2; do
  SPARK_LOCAL_DIRS="$work/scratch$worker" spark-class org.apache.spark.deploy.worker.Worker "$CLUSTER_URL" \
    --host 127.0.0.1 --webui-port 0 --cores 1 --memory 3g --work-dir "$work/worker$worker" >"$work/worker$worker.log" 2>&1 &
done

for attempt in $(seq 60); do
  [ "$(grep -c 'Registering worker' "$work/master.log")" = 2 ] &&
    python -c "import s3fs; s3fs.S3FileSystem(endpoint_url='$S3_ENDPOINT').mkdir('slatewise')" 2>/dev/null && break
  [ "$attempt" = 60 ] && { tail "$work"/*.log; exit 1; }
  sleep 2
done
"$@"
