#!/bin/sh
# Installs these Debian packages if that needs no password, and otherwise prints the command for it.
as_root=""
[ "$(id -u)" = 0 ] || as_root="sudo -n"
if command -v apt-get >/dev/null && $as_root true 2>/dev/null; then
    echo "Installing $*"
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" >/dev/null && exit 0
fi
echo "opwright needs a GPU driver or a software one. On Debian or Ubuntu, run:" >&2
echo "    sudo apt-get install $*" >&2
exit 1
