#!/bin/bash
# SPDX-License-Identifier: GPL-2.0 OR MIT
# Usage: scripts/lib/stock_modules.sh RELEASE
#
# Installs the DKMS package in build/stock, and copies the modules that it has built for the
# kernel RELEASE to build/stock/modules. Runs inside the stock kernel's root.
set -euo pipefail

# All checkouts share this root.
exec 9>/cache/kernel-stock.lock
flock 9
dpkg --install build/stock/rust-rdma-dkms_*.deb
# dpkg succeeds even if the build has failed.
[ -n "$(dkms status rust-rdma -k "$1" | sed -n '/: installed/p')" ] ||
	{ grep -h -A 12 ^error /var/lib/dkms/rust-rdma/*/build/make.log; exit 1; }
rm -rf build/stock/modules
mkdir build/stock/modules
for module in efa mana mana_ib; do
	xz --decompress --stdout --force "/lib/modules/$1/updates/dkms/$module".ko* >"build/stock/modules/$module.ko"
	echo "$module.o" >>build/stock/modules/modules.order
done
