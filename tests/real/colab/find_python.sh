#!/usr/bin/env bash
# Prints a Python 3.13 that runs, or else says so and prints its argument.
# pyenv puts a `python3.13` on the path that fails unless that version is selected.
for python in python3.13 "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.13*/bin/python3.13; do
    "$python" -c 'import sys, ensurepip; print(sys.executable)' 2> /dev/null && exit
done
echo "This machine has no Python 3.13, so $1 stands in for it." >&2
echo "$1"
