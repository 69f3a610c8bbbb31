#!/usr/bin/env bash
# Makes .venv with the pinned packages, fetches Java and Delta's jars where they are missing, and runs
# the demo. With --no-demo it stops before the demo. Running it again is quick.
set -euo pipefail
cd "$(dirname "$0")"

if ! cmp -s requirements.txt .venv/requirements.txt; then
  if ! command -v uv >/dev/null; then
    python3 -m venv .venv-uv
    .venv-uv/bin/pip install --quiet uv
    PATH="$PWD/.venv-uv/bin:$PATH"
  fi
  # The newest supported Python that is installed; failing that, uv fetches one.
  python=$(uv python find 3.13 2>/dev/null || uv python find '>=3.11,<3.14' 2>/dev/null || echo 3.13)
  [ -x .venv/bin/python ] || uv venv --quiet --python "$python" .venv
  uv pip install --quiet --compile-bytecode --python .venv --requirement requirements.txt --editable .
  cp requirements.txt .venv/
fi
.venv/bin/slatewise doctor --install
[ "${1:-}" = --no-demo ] || .venv/bin/slatewise demo
