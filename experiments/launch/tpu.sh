#!/usr/bin/env bash
# Train on every host of a TPU slice. Not tested on a real slice. Each host needs a checkout in ~/jaxtrack.
#   experiments/launch/tpu.sh my-tpu us-central2-b experiments/configs/cotracker2_kubric.toml \
#       --out gs://my-bucket/runs/cotracker2 --set data.shards=gs://my-bucket/data/movi_f
# After a pre-emption, recreate the slice and repeat the command.
set -euo pipefail
name=$1 zone=$2
shift 2

printf -v arguments ' %q' "$@"
gcloud compute tpus tpu-vm ssh "$name" --zone "$zone" --worker all \
    --command "cd jaxtrack && make install EXTRAS=tpu,train,data && exec .venv/bin/jaxtrack train --distributed$arguments"
