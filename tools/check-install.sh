#!/usr/bin/env bash
# Uses the last commit as an outsider would, in a temporary folder. It takes about a quarter of an hour on two cores.
#
#   tools/check-install.sh [crate] [git] [packages]
#
# crate     the README's program, in a new crate that depends on a git URL
# git       the programs, installed from that URL, run their demonstrations
# packages  `cargo package --workspace`, and the same for programs installed from those packages
set -euo pipefail

readonly PACKAGES=(plimsoll-{cli,cyclegan,hourglass,llm,digits,resnet,unet3d,gpt})
url=file://$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target}
git clone --quiet "$url" "$work/source"

demonstrate() {
    local command
    for command in "plimsoll doctor" "cyclegan train" "hourglass train --out poses" "llm train" digits resnet unet3d gpt; do
        echo "-- $command (at $SECONDS s)"
        # shellcheck disable=SC2086 # the words are the arguments
        bin/$command 2>&1 | tail -n 3
    done
}

check_crate() {
    cargo init --quiet --name rings
    cargo add --quiet plimsoll --git "$url"
    sed -n '/^```rust$/,/^```$/{/^```/!p}' ../source/README.md >src/main.rs
    cargo run --quiet --release | tail -n 3
}

check_git() {
    cargo install --quiet --root . --git "$url" "${PACKAGES[@]}"
    demonstrate
}

check_packages() {
    local archive name patches=()
    (cd ../source && cargo package --quiet --workspace)
    # No registry has them, so each package finds the others through a patch.
    for archive in "$CARGO_TARGET_DIR"/package/*.crate; do
        name=$(basename "${archive%-*}")
        mkdir "$name"
        tar --extract --file "$archive" --directory "$name" --strip-components 1
        patches+=(--config "patch.crates-io.$name.path='$PWD/$name'")
    done
    for name in "${PACKAGES[@]}"; do
        cargo install --quiet --root . --path "$name" "${patches[@]}"
    done
    demonstrate
}

if (($# == 0)); then set -- crate git packages; fi
for check; do
    echo "== $check (at $SECONDS s)"
    mkdir "$work/$check"
    cd "$work/$check"
    "check_$check"
done
echo "== passed in $SECONDS s"
