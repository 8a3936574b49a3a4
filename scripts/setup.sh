# shellcheck shell=bash
# Sourced by the scripts that start from a fresh Debian machine. It installs what the library is
# built with, and leaves the shell in the checkout's root with the environment .venv active.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Installs those of the named Debian packages that are missing. Elsewhere it only names them.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so these are assumed to be installed: $*" >&2
    return
  fi
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "Installing ${missing[*]}"
  # apt refuses to run twice at once, so the scripts of one checkout take turns.
  flock scripts/setup.sh "${sudo[@]}" apt-get -qq update
  flock scripts/setup.sh "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

install_packages g++ cmake ninja-build libhwy-dev libxxhash-dev python3-dev python3-venv
[[ -x .venv/bin/pip ]] || python3 -m venv .venv
# shellcheck source=/dev/null
source .venv/bin/activate
