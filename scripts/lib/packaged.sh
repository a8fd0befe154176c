# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Prepares a user's kernel image or package for booting in the lab.

# release_of IMAGE: prints the release in the setup header of a bzImage.
release_of() {
	[ "$(od -An -c -j 514 -N 4 "$1" 2>/dev/null | tr -d ' ')" = HdrS ] || return 0
	dd if="$1" bs=1 skip=$(($(od -An -tu2 -j 526 -N 2 "$1") + 512)) count=128 status=none |
		tr '\0' ' ' | LC_ALL=C sed -n '1s/ .*//p'
}

# find_parts FILE: sets `parts` to the arguments of unpack_kernel.sh.
find_parts() {
	local folder=${1%/*} release name file
	parts=("$1")
	if [[ $1 = *.deb ]]; then
		name=$(dpkg-deb --field "$1" Package 2>/dev/null) || die "$1 is not a Debian package"
		[[ $name =~ ^linux-(image|binary|modules)(-unsigned)?-([0-9].*)$ ]] ||
			die "$1 is the package $name; name a linux-image package that has a release in its name"
		# Distributions split a kernel into several packages.
		for file in "$folder"/linux-{base,binary,image,modules}*-"${BASH_REMATCH[3]%-unsigned}"_*.deb; do
			[[ ! -e $file || $file = "$1" ]] || parts+=("$file")
		done
		return
	fi
	release=$(release_of "$1")
	[ -n "$release" ] || die "$1 is neither an x86 kernel image nor a Debian package"
	for file in "$folder"/{..,../usr,.}/lib/modules/"$release" "$folder/../$release"; do
		[ -e "$file/modules.order" ] || continue
		parts+=("$(realpath "$file")")
		# DKMS moves the C modules here when it installs the Rust ones.
		file=$folder/../var/lib/dkms/rust-rdma/original_module/$release
		[ ! -d "$file" ] || parts+=("$(realpath "$file")")
		return
	done
	die "the modules of $1 are missing; put them in $folder/lib/modules/$release or $folder/../lib/modules/$release"
}

# prepare_packaged NAME PART...: lays out build/NAME like the folder of a lab's kernel.
prepare_packaged() {
	local folder=$top/build/$1 name
	shift
	name=kernel-packaged-$(find "$@" -type f -printf '%p %s %T@\n' | sort | key)
	[ -e "$cache/$name/.built" ] || lock kernel-packaged
	if [ ! -e "$cache/$name/.built" ]; then
		step packaged "unpacking $1" "$top/scripts/enter" scripts/lib/unpack_kernel.sh "/cache/$name" "${@/#//host}"
		touch "$cache/$name/.built"
	fi
	use_kernel "${folder##*/}" "$name"
	ln -sfn kernel/modules "$folder/modules"
}
