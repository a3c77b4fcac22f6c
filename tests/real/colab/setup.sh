#!/usr/bin/env bash
# Makes an environment with the versions that Colab has, and without jaxtts_data.
#
#     bash tests/real/colab/setup.sh PYTHON FOLDER [PACKAGE...]
set -euo pipefail

python=$1 venv=$2
shift 2
"$python" -m venv --clear "$venv"
"$venv/bin/python" -m pip install --quiet --no-compile \
    --requirement "$(dirname "$0")/versions.txt" "$@" \
    hypothesis ipykernel ipywidgets nbclient psutil pytest
