#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# Usage: scripts/lib/fuzz.sh efa|mana RUNS
#
# Fuzzes a model from a fixed seed, and fails on a panic, a hang or a large allocation.
# Runs inside the root, from the checkout.
set -euo pipefail

export PATH=$CARGO_HOME/bin:$PATH CXX=clang++
command -v cargo-fuzz >/dev/null || cargo install --debug --locked --version ^0.13 cargo-fuzz

# The models have no unsafe code, so they need no sanitizer, nor its nightly compiler.
folder=/src/build/fuzz/$1
rm -rf "$folder"
mkdir -p "$folder/corpus"
cd tools/rdma-emu
cargo fuzz run --sanitizer none --release --debug-assertions --codegen-units 16 "$1" "$folder/corpus" -- \
	-seed=1 -runs="$2" -max_len=400 -len_control=0 -timeout=20 -rss_limit_mb=1024 -artifact_prefix="$folder/"
