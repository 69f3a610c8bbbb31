#!/usr/bin/env bash
# Installs the peers into .peers, outside the product's environment. They run on its Torch and NumPy.
set -euo pipefail
cd "$(dirname "$0")/.."
PATH="$PWD/.venv-uv/bin:$PATH"
uv pip install --quiet --python .venv --target .peers --no-deps \
  recbole==1.2.1 colorlog colorama texttable tensorboard absl-py fasttext-wheel==0.9.2
