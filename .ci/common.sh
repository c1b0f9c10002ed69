# What .ci/run and .ci/full share.
set -uo pipefail
cd "$(dirname "$0")/.."

export CARGO_INCREMENTAL=0 INSTA_UPDATE=no
# With line tables, the programs of all the passes can fill a disk.
export CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_TEST_DEBUG=false
unset TRAXEL_DRIVER
target=${CARGO_TARGET_DIR:-target}
venv=$target/ci-venv
log=$(mktemp)
summary=()
causes=()
status=0

step() {
    local name=$1 start=$SECONDS outcome=ok
    shift
    printf '\n=== %s\n' "$name"
    if ! "$@" 2>&1 | tee "$log"; then
        outcome=FAILED status=1
        causes+=("--- the end of $name" "$(tail -n 25 "$log")" "$(df -h .)")
    fi
    summary+=("$(printf '%-6s %4d s  %s' "$outcome" $((SECONDS - start)) "$name")")
}

# The `xla` and `mpi` crates need the compiler and libclang. Tests read symbols with binutils,
# and their stand-in for cuSOLVER calls LAPACK.
install_packages() {
    local packages=(g++ binutils libclang1-14 libclang-common-14-dev libopenmpi-dev openmpi-bin
        liblapack3 xz-utils)
    local root=()
    dpkg -s "${packages[@]}" >/dev/null 2>&1 && return
    ((EUID == 0)) || root=(sudo)
    "${root[@]}" apt-get update -qq &&
        "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "${packages[@]}"
}

install_nextest() {
    cargo nextest --version >/dev/null 2>&1 || cargo install --locked cargo-nextest
}

# .config/nextest.toml has the profiles.
tests() {
    cargo nextest run --locked --workspace "$@"
}

# As `env`, for one variable and a command that may be a function.
with() (
    export "${1?}" && "${@:2}"
)

# The tests that are left out by default, among those that these arguments choose.
ignored_tests() {
    tests --run-ignored only "$@"
}

# mypy checks the scripts against the types of the libraries that they import.
install_python_tools() {
    python3 -m venv "$venv" &&
        "$venv/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
}

finish() {
    printf '\n=== summary\n'
    printf '%s\n' "${summary[@]}" "${causes[@]}"
    rm -f "$log"
    exit "$status"
}
