#!/bin/bash
# Usage: packaging/prerequisites.sh COMPILER [FLAG]...
# Names all that the daemon's build lacks. It asks the compiler, so a library may be in any prefix.
set -euo pipefail

compiler=("$@")
lacking=() debian=() red_hat=()

# need WHAT DEBIAN_PACKAGE RED_HAT_PACKAGE LANGUAGE LINE...
need() {
    printf '%s\n' "${@:5}" | "${compiler[@]}" -w -x "$4" -c -o /dev/null - 2>/dev/null && return
    lacking+=("$1") debian+=(${2:+"$2"}) red_hat+=(${3:+"$3"})
}

# RHEL 9's own assembler is older than its compiler, and does not know these instructions.
need "GCC 11 and binutils 2.36" gcc gcc-toolset-13 c '#pragma GCC target "avxvnni"' \
    '__asm__("{vex} vpdpbusd %ymm0, %ymm0, %ymm0; tilerelease");'
need "a C++ compiler" g++ gcc-c++ c++ '#include <cstddef>'
need "oneTBB 2021.5" libtbb-dev "" c++ '#include <oneapi/tbb/version.h>' \
    'static_assert(TBB_INTERFACE_VERSION >= 12050, "");'
need "oneDNN 2" libdnnl-dev "" c '#include <oneapi/dnnl/dnnl.h>'
need libuv libuv1-dev libuv-devel c '#include <uv/version.h>'
need libnuma libnuma-dev numactl-devel c '#include <numaif.h>'
need Jansson libjansson-dev jansson-devel c '#include <jansson_config.h>'
need "xxHash 0.8" libxxhash-dev xxhash-devel c '#include <xxhash.h>' \
    '_Static_assert(XXH_VERSION_NUMBER >= 800, "");'
need libsystemd libsystemd-dev systemd-devel c '#include <systemd/sd-daemon.h>'
[ ${#lacking[@]} -gt 0 ] || exit 0

exec >&2
echo "These are missing, or older than this:"
printf '    %s\n' "${lacking[@]}"
echo "On Debian and Ubuntu: sudo apt-get install ${debian[*]}"
[ ${#red_hat[@]} = 0 ] || echo "On RHEL: sudo dnf install ${red_hat[*]}"
echo "Where a distribution lacks one, see \"Building\" in docs/deployment.md."
exit 1
