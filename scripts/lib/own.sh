# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Prepares a user's kernel tree for booting in the lab.

# check_own TREE: refuses a kernel that could not start the guest.
check_own() {
	local option missing=()
	[[ -e $1/arch/x86/boot/bzImage && -e $1/.config ]] ||
		die "$1 has no arch/x86/boot/bzImage; name the tree of a built x86-64 kernel"
	for option in 9P_FS NET_9P_VIRTIO VIRTIO_PCI VIRTIO_CONSOLE SERIAL_8250_CONSOLE DEVTMPFS_MOUNT \
		TMPFS DEBUG_FS HUGETLBFS UNIX98_PTYS IPV6 INFINIBAND_ADDR_TRANS MODULES; do
		grep -qx "CONFIG_$option=y" "$1/.config" || missing+=("CONFIG_$option=y")
	done
	[ ${#missing[@]} -eq 0 ] ||
		die "the kernel in $1 lacks ${missing[*]}; merge scripts/config/base.config into its options"
}

# prepare_own TREE NAME rust|c: lays out build/NAME like the folder of a lab's kernel.
prepare_own() {
	# The locks and logs belong to the checkout.
	# shellcheck disable=SC2034 # lock and step read it.
	local work=$top/build
	local folder=$top/build/$2 stamp=$top/build/$2/kernel/installed refusal
	# Use the host's compilers, unless only the root's match those that built the tree.
	local run=(env) tree=$1 checkout=$top
	if ! refusal=$("$top/scripts/external" "$1" check 2>&1); then
		if "$top/scripts/enter" scripts/external "/host$1" check 2>/dev/null; then
			run=("$top/scripts/enter" env) tree=/host$1 checkout=/src
		elif [ "$3" = rust ]; then
			die "${refusal#make: }"
		fi
	fi

	lock "$2"
	mkdir -p "$folder/kernel"
	ln -sfn "/host$1/arch" "$folder/kernel/arch"
	if [[ ! -e $stamp || -n $(find "$1" \( -name '*.ko' -o -name bzImage \) -newer "$stamp") ]]; then
		rm -rf "$folder/kernel/install"
		step "$2" "copying the modules of $1" "${run[@]}" make -C "$tree" \
			INSTALL_MOD_PATH="$checkout/build/$2/kernel/install" DEPMOD=true modules_install
		touch "$stamp"
	fi
	[ "$3" = c ] || step "$2" "building the modules for $1" "${run[@]}" \
		DRIVERS="${DRIVERS:-}" RDMA_RS_KUNIT="${RDMA_RS_KUNIT:-}" MO="$checkout/build/$2/modules" \
		make -j"$(nproc)" -C "$checkout" KDIR="$tree"
}
