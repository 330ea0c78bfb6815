# shellcheck shell=bash
# Finds and installs missing tools. Sourced by tests/run and .ci/run.

missing_packages=()

# need COMMAND DEBIAN_PACKAGE
need() {
    command -v "$1" >/dev/null || missing_packages+=("$2")
}

# need_python_module MODULE DEBIAN_PACKAGE, for the system's own Python
need_python_module() {
    /usr/bin/python3 -c "import $1" 2>/dev/null || missing_packages+=("$2")
}

need_rust() {
    if ! command -v cargo >/dev/null; then
        echo "cargo is missing: install Rust 1.95 or later with rustup, and run this again" >&2
        exit 1
    fi
}

install_missing() {
    ((${#missing_packages[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's packages for these, and run this again: ${missing_packages[*]}" >&2
        exit 1
    fi
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing with ${as_root[*]:+sudo }apt-get: ${missing_packages[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing_packages[@]}"
    missing_packages=()
}

# The JavaScript client depends on nothing; these are its checkers and the tests' tools.
install_web_packages() {
    [[ web/node_modules/.package-lock.json -nt web/package-lock.json ]] ||
        npm --prefix web ci --ignore-scripts --no-audit --no-fund
}

# Into the checkout, and not into the system's Python.
install_python_packages() {
    cmp -s tests/requirements.txt tests/.python/requirements.txt && return
    rm -rf tests/.python
    /usr/bin/python3 -m pip install --quiet --target tests/.python --requirement tests/requirements.txt
    cp tests/requirements.txt tests/.python/
}
