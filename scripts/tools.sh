# Sourced by the other scripts: where downloads are kept, and how programs find them.
# shellcheck shell=bash
export RONDO_TOOLS=${RONDO_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/rondo-tools}

# Succeeds if rondo finds NVRTC without help.
system_has_nvrtc() {
  compgen -G "${CUDA_HOME:-/usr/local/cuda}/lib64/libnvrtc.so.1[23]" >/dev/null ||
    grep -q 'libnvrtc\.so\.1[23]' <(/sbin/ldconfig -p 2>/dev/null)
}

# Prints those of the named packages that apt can install, and names the others on standard error.
offered_packages() {
  for package in "$@"; do
    if [[ $(LC_ALL=C apt-cache policy "$package") == *"Candidate: "[0-9]* ]]; then
      echo "$package"
    else
      echo "apt does not offer $package." >&2
    fi
  done
}
