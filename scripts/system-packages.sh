#!/bin/sh
# Installs what pip cannot: a C compiler, Python's headers and venv, and the headers of
# libjpeg-turbo and ISA-L.
set -eu
python=${1:-python3}

has_header() {
    include=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
    printf '#include <stdio.h>\n#include <%s>\n' "$1" | ${CC:-cc} -I"$include" -E - >/dev/null 2>&1
}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "shmloader needs Python 3.11 or newer: run make BASE_PYTHON=python3.11" >&2
    exit 1
fi

needed=""
command -v "${CC:-cc}" >/dev/null || needed="$needed build-essential"
has_header Python.h || needed="$needed python3-dev"
"$python" -c 'import ensurepip' 2>/dev/null || needed="$needed python3-venv"
wanted=$needed
has_header jpeglib.h || wanted="$wanted libjpeg-dev"
has_header isa-l.h || wanted="$wanted libisal-dev"
[ -n "$wanted" ] || exit 0

as_root=""
[ "$(id -u)" = 0 ] || as_root="sudo"
echo "Installing:$wanted"
# shellcheck disable=SC2086 # the list is meant to be split
if command -v apt-get >/dev/null && $as_root apt-get update -q &&
    $as_root apt-get install -qy $wanted; then
    exit 0
fi
echo "Please install your system's equivalent of:$wanted" >&2
# Without the decoders' headers shmloader still builds, and each image library decodes for itself.
[ -z "$needed" ]
