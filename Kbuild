# SPDX-License-Identifier: GPL-2.0
#
# Builds efa, mana and mana_ib, as external modules or inside a kernel tree.
#
# Inside a tree, Kconfig sets the options. An external build takes these variables:
#   RDMA_RS_DRIVERS  efa, mana or both (the default)
#   RDMA_RS_KUNIT=y  adds the KUnit suites and the example driver
#   RDMA_RS_DOC=y    documents the library crates and compiles their examples

ifdef KBUILD_EXTMOD
rdma_rs_drivers := $(or $(RDMA_RS_DRIVERS),efa mana)
CONFIG_INFINIBAND_EFA_RUST := $(if $(filter efa,$(rdma_rs_drivers)),m)
CONFIG_MICROSOFT_MANA_RUST :=
ifeq ($(filter mana,$(rdma_rs_drivers)),)
else ifeq ($(CONFIG_PAGE_POOL)$(CONFIG_NET_SHAPER)$(CONFIG_BPF_SYSCALL)$(CONFIG_DIMLIB:m=y),yyyy)
CONFIG_MICROSOFT_MANA_RUST := m
else ifdef CONFIG_RUST
$(info The MANA drivers are left out: they need PAGE_POOL, NET_SHAPER, BPF_SYSCALL and DIMLIB)
endif
CONFIG_MANA_INFINIBAND_RUST := $(CONFIG_MICROSOFT_MANA_RUST)
CONFIG_RDMA_RS_KUNIT_TEST ?= $(RDMA_RS_KUNIT)
rdma_rs_example := $(RDMA_RS_KUNIT:y=m)
rustflags-$(RDMA_RS_KUNIT) += --cfg CONFIG_RDMA_RS_KUNIT_TEST
else
rustflags-y += --cfg RDMA_RS_IN_TREE
endif

# The library crates that each driver needs.
efa_crates := kernel_ext hwobj rdma_bindings rdma wire efa_wire
mana_crates := kernel_ext hwobj netdev_bindings netdev wire mana_wire gdma
mana_ib_crates := $(mana_crates) rdma_bindings rdma
rdma_example_rs_crates := kernel_ext rdma_bindings rdma
rdma_rs_crates := $(sort $(efa_crates) $(mana_ib_crates))

# The crates with C helpers, and those with KUnit suites.
rdma_rs_helped := kernel_ext netdev_bindings rdma_bindings
rdma_rs_tested-$(CONFIG_RDMA_RS_KUNIT_TEST) := kernel_ext hwobj rdma_bindings rdma netdev gdma

# Linking
#
# A crate that a built-in driver needs is linked into vmlinux once, and modules import it from
# there. mana_ib imports mana's crates. Any other crate is linked into each module that needs
# it, so efa and mana do not depend on each other.

rdma_rs_needed-$(CONFIG_INFINIBAND_EFA_RUST) += $(efa_crates)
rdma_rs_needed-$(CONFIG_MICROSOFT_MANA_RUST) += $(mana_crates)
rdma_rs_needed-$(CONFIG_MANA_INFINIBAND_RUST) += $(mana_ib_crates)

# $(call rdma_rs_objects,CRATES): a KUnit suite can be registered only once, so a crate that
# is in rdma_rs_linked already comes without its suites.
rdma_rs_objects = $(patsubst %,rust/%/helpers.o,$(filter $(rdma_rs_helped),$(1))) \
	$(foreach crate,$(1),rust/$(crate)$(if \
		$(filter $(crate),$(filter $(rdma_rs_tested-y),$(rdma_rs_linked))),.nosuites).o) \
	$(if $(filter rdma_bindings,$(filter $(rdma_rs_tested-y),$(1))),rust/rdma_bindings/layout.o)

rdma_rs_objects-y := $(call rdma_rs_objects,$(sort $(rdma_rs_needed-y)))
obj-y += $(rdma_rs_objects-y)

# kallsyms drops a symbol of KSYM_NAME_LEN (512) characters, and some instances of generic functions
# in the drivers have longer ones. No other object refers to them, so they can be truncated.
rdma_rs_shorten_symbols = $(NM) -j --defined-only $@ | \
	awk 'length($$0) > 500 { print "--redefine-sym=" $$0 "=" substr($$0, 1, 470) "_$(basetarget)_" NR }' | \
	xargs -r $(OBJCOPY) $@

# $(call rdma_rs_driver,NAME,y|m,ROOT_OBJECT,IMPORTED_CRATES)
define rdma_rs_driver
obj-$(2) += $(1).o
$(1)_objects := $(3) $(call rdma_rs_objects,$(filter-out $(rdma_rs_needed-y) $(4),$($(1)_crates)))
$(1)-y := $$($(1)_objects) $(dir $(3))version.o
$(obj)/$(3): private cmd_rustc_o_rs += ; $$(rdma_rs_shorten_symbols)
rdma_rs_versions += $(obj)/$(dir $(3))version.o
rdma_rs_in_modules-$(2) += $$($(1)_objects)
rdma_rs_linked += $(if $(2),$($(1)_crates))
endef

$(eval $(call rdma_rs_driver,efa,$(CONFIG_INFINIBAND_EFA_RUST),drivers/efa/efa_rs.o))
$(eval $(call rdma_rs_driver,mana,$(CONFIG_MICROSOFT_MANA_RUST),drivers/mana/mana_rs.o))
$(eval $(call rdma_rs_driver,mana_ib,$(CONFIG_MANA_INFINIBAND_RUST),drivers/mana_ib/mana_ib_rs.o,$(mana_crates)))
$(eval $(call rdma_rs_driver,rdma_example_rs,$(rdma_rs_example),samples/rdma_example_rs.o))

efa-y += drivers/efa/trace.o
mana_ib-y += drivers/mana_ib/trace.o
CFLAGS_drivers/efa/trace.o := -DTRACE_SYSTEM=efa
CFLAGS_drivers/mana_ib/trace.o := -DTRACE_SYSTEM=mana_ib
$(obj)/drivers/efa/trace.o $(obj)/drivers/mana_ib/trace.o: $(obj)/%.o: $(src)/drivers/trace.c FORCE
	$(call if_changed_rule,cc_o_c)

$(rdma_rs_versions): $(obj)/%.o: $(src)/drivers/version.c FORCE
	$(call if_changed_rule,cc_o_c)

$(obj)/rust/%.nosuites.o: private OBJCOPYFLAGS := \
	--rename-section .kunit_test_suites=.data.unregistered_suites
$(rdma_rs_tested-y:%=$(obj)/rust/%.nosuites.o): $(obj)/rust/%.nosuites.o: $(obj)/rust/%.o FORCE
	$(call if_changed,objcopy)

# Exports
#
# Kbuild has no way to export a crate. So, as for nova-core, the symbols that the exporting
# objects define and the importing objects leave undefined are exported from C.

quiet_cmd_rdma_rs_exports = EXPORTS $@
      cmd_rdma_rs_exports = \
	{ $(NM) -j --extern-only --defined-only $(exporters) | sort -u; \
	  $(NM) -j --undefined-only $(filter-out $(exporters),$(real-prereqs)) | sort -u; } | \
	sort | uniq -d | sed -n 's/^[[:alnum:]_]\+$$/EXPORT_CRATE_SYMBOL(&);/p' >$@

# $(call rdma_rs_exports,FOLDER,EXPORTERS,IMPORTERS): makes FOLDER/exports.o.
define rdma_rs_exports
targets += $(1)/exports_generated.h
$(obj)/$(1)/exports_generated.h: private exporters := $(addprefix $(obj)/,$(2))
$(obj)/$(1)/exports_generated.h: $(addprefix $(obj)/,$(2) $(3)) FORCE
	$$(call if_changed,rdma_rs_exports)
CFLAGS_$(1)/exports.o := -I$(obj) -DEXPORT_LIST='<$(1)/exports_generated.h>'
$(obj)/$(1)/exports.o: $(obj)/%.o: $(src)/drivers/exports.c $(obj)/$(1)/exports_generated.h FORCE
	$$(call if_changed_rule,cc_o_c)
endef

ifneq ($(and $(rdma_rs_needed-y),$(rdma_rs_needed-m)),)
obj-y += rust/exports.o
$(eval $(call rdma_rs_exports,rust,$(rdma_rs_objects-y),$(rdma_rs_in_modules-m)))
endif

ifeq ($(CONFIG_MICROSOFT_MANA_RUST)$(CONFIG_MANA_INFINIBAND_RUST),mm)
mana-y += drivers/mana/exports.o
$(eval $(call rdma_rs_exports,drivers/mana,$(mana_objects),$(mana_ib_objects)))
endif

# mana and mana_ib share Rust values, whose layout can differ between builds while the symbol
# names stay. So mana_ib.ko also imports a symbol that is named after a hash of both drivers.

ifeq ($(CONFIG_MANA_INFINIBAND_RUST),m)
mana-y += drivers/mana/same_build.o
mana_ib-y += drivers/mana_ib/same_build.o
endif

filechk_mana_same_build = \
	echo "$(pound)define MANA_SAME_BUILD mana_of_the_same_build_$$(cat $(real-prereqs) | sha256sum | cut -c1-16)"

$(obj)/drivers/mana_same_build.h: \
		$(addprefix $(obj)/,$(rdma_rs_objects-y) $(mana_objects) $(mana_ib_objects)) FORCE
	$(call filechk,mana_same_build)

$(obj)/drivers/mana/same_build.o $(obj)/drivers/mana_ib/same_build.o: $(obj)/drivers/mana_same_build.h
CFLAGS_drivers/mana/same_build.o := -I$(obj)/drivers
CFLAGS_drivers/mana_ib/same_build.o := -I$(obj)/drivers
clean-files += drivers/mana_same_build.h

# Crates

ccflags-y += -I$(src)/include
# bindgen generates the helpers' only prototypes.
$(foreach crate,$(rdma_rs_helped),$(eval CFLAGS_REMOVE_rust/$(crate)/helpers.o := \
	-Wmissing-prototypes -Wmissing-declarations))

# Where include!() finds the generated bindings.
export RDMA_RS_GENERATED := $(abspath $(obj))/rust

rustflags-y += -L $(obj)/rust

# $(call rdma_rs_uses,OBJECT,CRATES)
define rdma_rs_uses
rdma_rs_externs_$(1) := $(addprefix --extern ,$(2))
RUSTFLAGS_$(1) += $(addprefix --extern ,$(2))
$(obj)/$(1): $(2:%=$(obj)/rust/%.o)
endef

$(foreach crate,$(rdma_rs_crates),$(eval RUSTFLAGS_rust/$(crate).o += \
	--crate-name $(crate) --emit=metadata=$(obj)/rust/lib$(crate).rmeta))
$(eval $(call rdma_rs_uses,rust/hwobj.o,kernel_ext))
$(eval $(call rdma_rs_uses,rust/rdma.o,kernel_ext rdma_bindings))
$(eval $(call rdma_rs_uses,rust/netdev.o,kernel_ext netdev_bindings))
$(eval $(call rdma_rs_uses,rust/efa_wire.o,wire))
$(eval $(call rdma_rs_uses,rust/mana_wire.o,wire))
$(eval $(call rdma_rs_uses,rust/gdma.o,kernel_ext hwobj netdev wire mana_wire))
$(eval $(call rdma_rs_uses,drivers/efa/efa_rs.o,$(efa_crates)))
$(eval $(call rdma_rs_uses,drivers/mana/mana_rs.o,$(mana_crates)))
$(eval $(call rdma_rs_uses,drivers/mana_ib/mana_ib_rs.o,$(mana_ib_crates)))
$(eval $(call rdma_rs_uses,samples/rdma_example_rs.o,$(rdma_example_rs_crates)))

$(patsubst %,$(obj)/rust/%.o,$(filter-out gdma,$(rdma_rs_crates))): \
		$(obj)/rust/%.o: $(src)/rust/%/lib.rs FORCE
	+$(call if_changed_rule,rustc_o_rs)

$(obj)/rust/gdma.o: $(src)/drivers/gdma/lib.rs FORCE
	+$(call if_changed_rule,rustc_o_rs)

targets += $(rdma_rs_crates:%=rust/%.o)

# Documentation

rdma_rs_documented := $(filter-out %_bindings,$(sort $(rdma_rs_linked)))
always-$(RDMA_RS_DOC) += $(rdma_rs_documented:%=doc/%/index.html)

# The flags that rustdoc and rustc share, for the crate $*.
rdma_rs_doc_flags = \
	$(filter-out --remap-path-%,$(KBUILD_RUSTFLAGS)) $(rustflags-y) $(KBUILD_RUSTFLAGS_MODULE) \
	@$(objtree)/include/generated/rustc_cfg -Zunstable-options --sysroot=/dev/null \
	-Zcrate-attr=no_std -Zcrate-attr='feature($(rust_allowed_features))' -L $(objtree)/rust \
	$(addprefix --extern ,pin_init kernel zerocopy zerocopy_derive) $(rdma_rs_externs_rust/$*.o)
rdma_rs_rustdoc = RUST_MODFILE=$* $(RUSTDOC) $(rdma_rs_doc_flags) --crate-name $* \
	$(wildcard $(src)/rust/$*/lib.rs $(src)/drivers/$*/lib.rs)

quiet_cmd_rdma_rs_rustdoc = RUSTDOC $*
      cmd_rdma_rs_rustdoc = \
	EXAMPLE_RUSTC='$(call escsq,$(RUSTC) $(rdma_rs_doc_flags) --extern $*)' $(rdma_rs_rustdoc) \
		--test --no-run --test-args=-q --test-builder $(src)/scripts/lib/check_example.sh; \
	$(rdma_rs_rustdoc) -Dwarnings -o $(obj)/doc

$(rdma_rs_documented:%=$(obj)/doc/%/index.html): $(obj)/doc/%/index.html: $(obj)/rust/%.o
	+$(call cmd,rdma_rs_rustdoc)

# Bindings
#
# The kernel's bindgen rule is private to its rust/Makefile. clang rejects many of GCC's flags,
# so this rule passes on only those that affect declarations and layouts.

rdma_rs_target_x86 := x86_64-linux-gnu
rdma_rs_target_arm64 := aarch64-linux-gnu
rdma_rs_target = $(or $(rdma_rs_target_$(SRCARCH)),$(error $(SRCARCH) is not supported; build for x86 or arm64))

rdma_rs_clang_flags = --target=$(rdma_rs_target) -w -fno-builtin -D__BINDGEN__ \
	-Wp,-MMD,$(depfile) $(NOSTDINC_FLAGS) $(LINUXINCLUDE) \
	-include $(srctree)/include/linux/compiler_types.h $(modname_flags) -DMODULE \
	$(filter -D% -U% -I% -std=% -fms-% -funsigned-char -fshort-wchar -m%-endian \
		-frandomize-layout-seed-file=%,$(_c_flags))

quiet_cmd_rdma_rs_bindgen = BINDGEN $@
      cmd_rdma_rs_bindgen = \
	$(BINDGEN) $< $(shell grep -Ev '^$(pound)|^$$' $(word 2,$^)) \
		--rust-target 1.85 --use-core --ctypes-prefix kernel::ffi --with-derive-default \
		--no-layout-tests --no-doc-comments --no-debug '.*' \
		-o $@ -- $(rdma_rs_clang_flags); \
	sed -Ei 's/pub fn rdma_rs_helper_([a-z0-9_]*)/$(pound)[link_name = "rdma_rs_helper_\1"] pub fn \1/g' $@

# $(call rdma_rs_bindings,CRATE,NAME,SOURCE): the options are in CRATE/NAME.bindgen.
define rdma_rs_bindings
targets += rust/$(1)/$(2)_generated.rs
$(obj)/rust/$(1).o: $(obj)/rust/$(1)/$(2)_generated.rs
$(obj)/rust/$(1)/$(2)_generated.rs: $(src)/$(3) $(src)/rust/$(1)/$(2).bindgen FORCE
	$$(call if_changed_dep,rdma_rs_bindgen)
endef

$(eval $(call rdma_rs_bindings,kernel_ext,helpers,rust/kernel_ext/helpers.c))
$(eval $(call rdma_rs_bindings,netdev_bindings,core,rust/netdev_bindings/helpers.c))
$(eval $(call rdma_rs_bindings,rdma_bindings,core,rust/rdma_bindings/helpers.c))
$(eval $(call rdma_rs_bindings,rdma_bindings,uapi,include/rdma_rs/uapi.h))

clean-files += $(rdma_rs_crates:%=rust/lib%.rmeta)
