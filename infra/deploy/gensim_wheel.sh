#!/usr/bin/env bash
# Builds gensim for this Python, and leaves its wheel in FOLDER: gensim_wheel.sh PYTHON FOLDER. It needs gcc and g++.
# gensim has no wheel for Python 3.14, and the C in its source package is too old to compile there. Its wheel for 3.13
# holds the same C from a newer Cython, so that is used instead.
set -euo pipefail
release=gensim==4.4.0
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$1" -m venv "$scratch/env"
pip() { "$scratch/env/bin/pip" --quiet "$@" --no-deps; }
pip download --dest "$scratch" --no-binary gensim "$release"
pip download --dest "$scratch" --only-binary gensim --python-version 3.13 --platform manylinux_2_28_x86_64 "$release"
"$1" -m zipfile --extract "$scratch"/gensim-*.whl "$scratch/newer"
mkdir "$scratch/source"
tar --extract --file "$scratch"/gensim-*.tar.gz --directory "$scratch/source" --strip-components 1
(cd "$scratch/newer" && find gensim \( -name '*.c' -o -name '*.cpp' \) -exec cp --parents --target-directory ../source {} +)
CFLAGS="-O2 -g0" CXXFLAGS="-O2 -g0" pip wheel --wheel-dir "$2" "$scratch/source"
