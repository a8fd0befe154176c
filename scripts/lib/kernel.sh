# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Fetches the kernel source and builds the guest kernels.

# Prints the name, in the cache, of the source tree.
source_name() {
	if [ -z "${LAB_LINUX:-}" ]; then
		echo "linux-$series"
		return
	fi
	[ -e "$LAB_LINUX" ] ||
		die "LAB_LINUX=$LAB_LINUX does not exist; name a Linux $series tarball or source tree"
	echo "linux-$({ realpath "$LAB_LINUX" && find "$LAB_LINUX" -type f -printf '%P %s %T@\n'; } | key)"
}

# unpack_source FROM TREE
unpack_source() {
	rm -rf "$2.new"
	mkdir "$2.new"
	if [ -d "$1" ]; then
		cp -a "$1/." "$2.new"
	else
		"$top/scripts/enter" tar -xf "/host$(realpath "$1")" --strip-components=1 \
			-C "/cache/${2##*/}.new"
	fi
}

prepare_source() {
	local tree=$cache/$1 version
	[ ! -d "$tree" ] || return 0
	lock source
	[ ! -d "$tree" ] || return 0
	[ -n "${LAB_LINUX:-}" ] || step download "downloading Linux $series" \
		"$top/scripts/enter" scripts/lib/fetch.sh source /cache/download
	step source "unpacking Linux $series" unpack_source \
		"${LAB_LINUX:-$cache/download/linux.tar.xz}" "$tree"
	version=$(awk '/^(VERSION|PATCHLEVEL) =/ { printf "%s%s", dot, $3; dot = "." }' "$tree.new/Makefile")
	[ "$version" = "$series" ] || die "the source is Linux $version; set LAB_LINUX to Linux $series"
	mv "$tree.new" "$tree"
	"${as_root[@]}" rm -rf "$cache/download"
}

# configure_kernel SOURCE NAME MAKE_FLAG...: NAME/wanted.config holds the options.
configure_kernel() {
	local out=$cache/$2 lost
	local make=("$top/scripts/enter" make -C "/cache/$1" O="/cache/$2" "${@:3}")
	"${make[@]}" tinyconfig || return
	"$top/scripts/enter" env -C "/cache/$2" "/cache/$1/scripts/kconfig/merge_config.sh" \
		-m .config wanted.config || return
	"${make[@]}" olddefconfig || return
	lost=$(
		grep -v '=n$' "$out/wanted.config" | grep -Fxv -f "$out/.config"
		sed -n 's/=n$/=y/p' "$out/wanted.config" | grep -Fx -f "$out/.config"
	)
	[ -z "$lost" ] && return
	printf 'the kernel did not take these options:\n%s\n' "$lost"
	return 1
}

# build_kernel SOURCE NAME MAKE_FLAG...
build_kernel() {
	local make=("$top/scripts/enter" make -C "/cache/$1" O="/cache/$2" "${@:3}" -j"$(nproc)")
	"${make[@]}" "$(basename "$(image "$cache/$2")")" modules &&
		"${make[@]}" modules_install INSTALL_MOD_PATH="/cache/$2/install"
}

# prepare_kernel release|debug|arm64: builds the kernel, and links build/FLAVOUR/kernel to it.
prepare_kernel() {
	local flavour=$1 source wanted name flags=(LLVM=) configs=("$top/scripts/config"/{base,"$1"}.config)
	case $flavour in
	# Rust supports KASAN only when the C side is built with clang.
	debug) flags=(LLVM=1) ;;
	arm64) flags=(LLVM=1 ARCH=arm64) configs=("${configs[1]}") ;;
	esac
	source=$(source_name)
	wanted=$(settings "${configs[@]}")
	name=kernel-$flavour-$(cat - "$root/.toolchain" <<<"$source ${flags[*]} $wanted" | key)
	if [ ! -e "$cache/$name/.built" ]; then
		(prepare_source "$source")
		lock "kernel-$flavour"
	fi
	if [ ! -e "$cache/$name/.built" ]; then
		mkdir -p "$cache/$name"
		echo "$wanted" >"$cache/$name/wanted.config"
		step "$flavour-config" "configuring the $flavour kernel" \
			configure_kernel "$source" "$name" "${flags[@]}"
		step "$flavour" "building the $flavour kernel, which is done once" \
			build_kernel "$source" "$name" "${flags[@]}"
		touch "$cache/$name/.built"
	fi
	use_kernel "$flavour" "$name"
}
