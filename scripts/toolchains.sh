#!/usr/bin/env bash
# Prints the path of each named program, or of all that the tests of generated source and of the browser need.
# That is the one on PATH, or else Debian's, unpacked into .tools/ without root.
set -euo pipefail
tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
root="$tools/debian"
[ $# -gt 0 ] || set -- gcc g++ clang mcs mono arm-none-eabi-gcc arm-none-eabi-size qemu-system-arm chromium

packages_of() {
  case $1 in
    gcc | g++) echo "$1" ;;
    clang) echo clang ;;
    mcs | mono) echo mono-mcs ;;
    arm-none-eabi-gcc | arm-none-eabi-size) echo gcc-arm-none-eabi libnewlib-arm-none-eabi ;;
    qemu-system-arm) echo qemu-system-arm ;;
    chromium) echo chromium-headless-shell ;;
    *) echo "error: $1 is not a program that this script knows." >&2 && return 1 ;;
  esac
}

# The command line that runs an unpacked program. Its launcher sets $root, so the checkout may be moved.
command_of() {
  case $1 in
    clang) echo "\"\$root\"/$(cd "$root" && ls usr/lib/llvm-*/bin/clang | tail -n 1)" ;;
    mono) echo 'env MONO_CFG_DIR="$root/etc" "$root/usr/bin/mono-sgen"' ;;
    mcs) echo "$(command_of mono)" '"$root/usr/lib/mono/4.5/mcs.exe"' ;;
    arm-none-eabi-gcc)
      # Debian links these folders into place when it installs the packages.
      echo '"$root/usr/bin/arm-none-eabi-gcc" -B "$root/usr/lib/arm-none-eabi/bin"' \
        '-B "$root/usr/lib/arm-none-eabi/newlib" -isystem "$root/usr/include/newlib"' ;;
    chromium) echo '"$root/usr/lib/chromium/chromium-headless-shell"' ;;
    *) echo "\"\$root\"/usr/bin/$1" ;;
  esac
}

# Of the Arm libraries' 800 MB, only those for a Cortex-M4 with its floating-point unit are kept.
unpack_one() {
  dpkg --fsys-tarfile "$1" | tar -x -C "$root" --exclude=./usr/share/doc --exclude=./usr/share/man \
    --exclude='*/arm/v5te' --exclude='*/thumb/nofp' --exclude='*/thumb/v[68]*' --exclude='*/thumb/v7' \
    --exclude='*/thumb/v7+*' --exclude='*/thumb/v7-*' --exclude='*/thumb/v7ve*' --exclude='*/thumb/v7e-m' \
    --exclude='*/thumb/v7e-m+dp' --exclude='*/softfp'
}

# Fetches the packages, with whatever they need that this system lacks.
download() {
  local needed
  needed=$(apt-get "${options[@]}" install --simulate --reinstall --no-install-recommends "$@" |
    awk '$1 == "Inst" { print $2 }') && apt-get "${options[@]}" download $needed
}

unpack() {
  command -v apt-get && command -v dpkg || return
  options=(-q)
  if ! download "$@"; then
    # The system's package lists are missing or stale, and only root may refresh those.
    rm -f ./*.deb
    mkdir -p lists/partial cache
    options=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
    apt-get "${options[@]}" update && download "$@" || return
  fi
  export -f unpack_one
  ls -S ./*.deb | root=$root xargs -P 2 -n 1 bash -o pipefail -c 'unpack_one "$0"'
}

find_program() {
  command -v "$1" || { [ -x "$tools/bin/$1" ] && echo "$tools/bin/$1"; }
}

missing() {
  for name in "$@"; do
    find_program "$name" >/dev/null || echo "$name"
  done
}

if [ -n "$(missing "$@")" ]; then
  mkdir -p "$root" "$tools/bin"
  # Tests run side by side, and another may be unpacking the same programs.
  exec 9>"$tools/toolchains.lock"
  ! command -v flock >/dev/null || flock 9
fi
names=$(missing "$@")
if [ -n "$names" ]; then
  packages=$(for name in $names; do packages_of "$name" || exit; done | tr ' ' '\n' | sort -u)
  work=$(mktemp -d "$tools/unpack.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  if ! (cd "$work" && unpack $packages) >"$work/log" 2>&1; then
    tail -n 5 "$work/log" >&2
    echo "error: apt-get could not fetch" $packages". Install these programs, and put them on PATH:" $names >&2
    exit 1
  fi
  libraries='$root/usr/lib'
  for folder in "$root"/{,usr/}lib/*-linux-gnu{,/pulseaudio}; do
    [ ! -d "$folder" ] || libraries+=":\$root${folder#"$root"}"
  done
  for name in $names; do
    printf '%s\n' '#!/usr/bin/env bash' 'root="$(cd "$(dirname "$0")/../debian" && pwd)"' \
      "export LD_LIBRARY_PATH=\"$libraries\"" "exec $(command_of "$name") \"\$@\"" >"$work/$name"
    chmod +x "$work/$name"
    mv "$work/$name" "$tools/bin/"
  done
fi
for name in "$@"; do
  find_program "$name"
done
