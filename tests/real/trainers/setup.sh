#!/usr/bin/env bash
# Makes the environment that Coqui's own trainers, F5-TTS and the extractors' models run in: about 2.5 GB.
#
#     bash tests/real/trainers/setup.sh .venv-trainers
set -euo pipefail

venv=${1:?name the folder of the environment, such as .venv-trainers}
project=$(cd "$(dirname "$0")/../../.." && pwd)

[[ -x $venv/bin/python ]] || "${PYTHON:-python3}" -m venv "$venv"
install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }

# torch comes first, so that no other package chooses its version.
printf '%s\n' torch==2.13.0 torchaudio==2.11.0 > "$venv/pins.txt"
install torch==2.13.0
install --no-deps torchaudio==2.11.0 torchcodec
# torchaudio's compiled parts need CUDA, and the trainers use none of them.
rm -f "$venv"/lib/python*/site-packages/torchaudio/lib/*.so
extras=f5,phones,alignment,pitch,codes,caption,tags,transcript,quality,segment,trainer,examples
install --constraint "$venv/pins.txt" --editable "${project}[$extras]" \
    coqui-tts==0.28.0 six lightning hypothesis pytest \
    cutlet hangul-romanize pypinyin unidic-lite torchdiffeq x-transformers
# Its other requirements are for its web pages and its logging.
install --no-deps f5-tts==1.1.22

touch "$venv/.ready"
