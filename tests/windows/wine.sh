#!/usr/bin/env bash
# Run Windows Python under Wine: wine.sh ARGUMENTS. The first call sets it up, in build/windows.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/../.." && pwd)"
home="$checkout/build/windows"
python="$home/python"
export WINEPREFIX="$home/prefix" WINEDEBUG=-all KMP_AFFINITY=disabled
export WINEDLLOVERRIDES="mscoree,mshtml=;ucrtbase=n,b"  # the first two, or Wine downloads Mono
export WINEPATH="Z:$python;Z:$python/Library/bin" PYTHONPATH="Z:$checkout"

if [ ! -e "$home/ready" ]; then
    if ! command -v wine >/dev/null; then
        apt-get update -q && apt-get install -y -q --no-install-recommends wine wine64
    fi
    rm -rf "$home" && mkdir -p "$home"
    micromamba create -q -y -p "$python" --platform win-64 -c conda-forge --no-pyc python=3.12
    # The first clashes with Lib, and Wine 8 aborts on the second.
    rm -rf "$python/lib" "$python/DLLs/_wmi.pyd"
    # Each is named, since pip would read torch's markers as Linux's. Pillow's bits go by version.
    version() { "$checkout/.venv/bin/python" -c "import $1; print($1.__version__.split('+')[0])"; }
    "$checkout/.venv/bin/pip" install -q --no-deps --target "$python/Lib/site-packages" \
        --platform win_amd64 --python-version 3.12 --only-binary=:all: \
        "torch==$(version torch)" "pillow==$(version PIL)" numpy braceexpand chardet colorama \
        filelock fsspec psutil tqdm typing_extensions jinja2 markupsafe "mpmath<1.4" networkx \
        setuptools sympy matplotlib contourpy cycler fonttools kiwisolver packaging pyparsing \
        python-dateutil six
    # Wine 8 lacks what os.getppid calls.
    echo "import os, psutil; os.getppid = lambda: psutil.Process().ppid()" \
        >"$python/Lib/site-packages/sitecustomize.py"
    wine winecfg -v win10
    touch "$home/ready"
fi
exec wine "$python/python.exe" "$@"
