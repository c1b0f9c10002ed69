# What .ci/run and .ci/full share.
set -uo pipefail
cd "$(dirname "$0")/.."

export CARGO_INCREMENTAL=0 INSTA_UPDATE=no
unset TRAXEL_DRIVER
target=${CARGO_TARGET_DIR:-target}
venv=$target/ci-venv
# These are slow, and depend little or not at all on the driver and the processor, so they run once.
once=()
for name in a_program_of_100_000_ops bad_input:: bench:: classify:: command_line:: coverage:: \
    every_layout_has families::linalg fuzz:: hub:: large:: launches_that_nobody_waits_for libraries:: loader:: loops:: \
    own_files:: programs:: released:: launching:: runs:: second_order:: speedrun:: stacks:: starting::memory \
    trainer:: weights::; do
    once+=(--skip "$name")
done
summary=()
status=0

step() {
    local name=$1 start=$SECONDS outcome=ok
    shift
    printf '\n=== %s\n' "$name"
    "$@" || { outcome=FAILED; status=1; }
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

# mypy checks the scripts against the types of the libraries that they import.
install_python_tools() {
    python3 -m venv "$venv" &&
        "$venv/bin/pip" install --quiet --disable-pip-version-check -r .ci/requirements.txt
}

# The bundle for a GPU machine, on the CPU, with these arguments. Its size does not matter here.
bundle() {
    local folder=$target/ci-bundle
    rm -rf "$folder/work"
    XZ_OPT="-0 -T0" scripts/gpu-bundle "$folder" test &&
        PYTHON=$venv/bin/python "$folder/run" --platform cpu --tiny --folder "$folder/work" \
            --report "$folder/report.md" "$@"
}

finish() {
    printf '\n=== summary\n'
    printf '%s\n' "${summary[@]}"
    exit "$status"
}
