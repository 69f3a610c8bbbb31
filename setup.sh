#!/usr/bin/env bash
# Makes .venv with the pinned packages, fetches Java, Delta's jars and the text encoder where they are missing, and runs
# the demo. With --no-demo it stops before the demo. Running it again is quick.
set -euo pipefail
cd "$(dirname "$0")"

if ! cmp -s requirements.txt .venv/requirements.txt; then
  if ! command -v uv >/dev/null; then
    python3 -m venv .venv-uv
    .venv-uv/bin/pip install --quiet uv
    PATH="$PWD/.venv-uv/bin:$PATH"
  fi
  # The Python of .python-version, which uv fetches if it is not installed.
  [ "$(.venv/bin/python -V 2>&1 | cut -d. -f1,2)" = "Python $(cat .python-version)" ] || uv venv --quiet --clear .venv
  compgen -G '.wheels/gensim-*' >/dev/null || infra/deploy/gensim_wheel.sh .venv/bin/python .wheels
  uv pip install --quiet --compile-bytecode --python .venv --find-links .wheels --requirement requirements.txt --editable .
  cp requirements.txt .venv/
fi
.venv/bin/slatewise doctor --install
[ "${1:-}" = --no-demo ] || .venv/bin/slatewise demo
