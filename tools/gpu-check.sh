#!/usr/bin/env bash
# Packs all that gpu-check.py needs on a machine without Rust into target/gpu-check.
set -euo pipefail
cd -P "$(dirname "$0")/.."

readonly PACK=target/gpu-check MOST_BYTES=$((40 << 20))

cargo build --release --target-dir target --bin plimsoll --bin cyclegan
rm -rf "$PACK"
mkdir -p "$PACK"
install --strip target/release/{plimsoll,cyclegan} "$PACK"
cp tools/{gpu-check,nets}.py "$PACK"

bytes=$(cat "$PACK"/* | wc -c)
if ((bytes >= MOST_BYTES)); then
    echo "error: $PACK holds $bytes bytes, and must stay under $MOST_BYTES" >&2
    exit 1
fi
echo "Packed $((bytes >> 10)) KiB. On the GPU machine, run: python3 $PACK/gpu-check.py"
