#!/usr/bin/env bash
# Prints the path of a nats-server: the one on PATH, or else Debian's, unpacked into .tools/ without root.
set -euo pipefail
command -v nats-server && exit
tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
program="$tools/nats-server"

unpack() {
  command -v apt-get && command -v dpkg || return
  if ! apt-get download nats-server; then
    # The system's package lists are missing or stale, and only root may refresh those.
    mkdir -p lists/partial cache
    local private=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
    apt-get "${private[@]}" update && apt-get "${private[@]}" download nats-server || return
  fi
  dpkg -x nats-server_*.deb package && mv package/usr/*bin/nats-server "$program"
}

if [ ! -x "$program" ]; then
  mkdir -p "$tools"
  work=$(mktemp -d "$tools/unpack.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  if ! (cd "$work" && unpack) >"$work/log" 2>&1; then
    tail -n 5 "$work/log" >&2
    echo "error: nats-server is not on PATH, and apt-get could not fetch it." \
      "Install version 2.9 or later, for instance with 'apt install nats-server' or 'brew install nats-server'." >&2
    exit 1
  fi
fi
echo "$program"
