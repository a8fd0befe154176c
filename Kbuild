# SPDX-License-Identifier: GPL-2.0
#
# Each driver is one module with the name of the C driver, and the library crates
# that it uses are linked into it.
# RDMA_RS_KUNIT=y adds the KUnit suites and the example driver,
# RDMA_RS_DOC=y the crates' documentation, and RDMA_RS_DRIVERS picks drivers.

rdma_rs_drivers := $(or $(RDMA_RS_DRIVERS),efa mana)

obj-m += $(if $(filter efa,$(rdma_rs_drivers)),efa.o)
obj-$(RDMA_RS_KUNIT:y=m) += rdma_example_rs.o
ifeq ($(filter mana,$(rdma_rs_drivers)),)
else ifeq ($(CONFIG_PAGE_POOL)$(CONFIG_NET_SHAPER)$(CONFIG_BPF_SYSCALL)$(CONFIG_DIMLIB:m=y),yyyy)
obj-m += mana.o mana_ib.o
else ifdef CONFIG_RUST
$(info The MANA drivers are left out: they need PAGE_POOL, NET_SHAPER, BPF_SYSCALL and DIMLIB)
endif

efa_rs_crates := kernel_ext hwobj rdma_bindings rdma wire efa_wire
mana_rs_crates := kernel_ext hwobj netdev_bindings netdev wire mana_wire gdma
mana_ib_rs_crates := $(mana_rs_crates) rdma_bindings rdma
rdma_example_rs_crates := kernel_ext rdma_bindings rdma
rdma_rs_crates := $(sort $(efa_rs_crates) $(mana_ib_rs_crates))

# The crates with C helpers, and those with KUnit suites.
rdma_rs_helped := kernel_ext netdev_bindings rdma_bindings
rdma_rs_tested-$(RDMA_RS_KUNIT) := kernel_ext hwobj rdma_bindings rdma netdev gdma

# $(call rdma_rs_objects,CRATES,REPEATED): a suite can be registered only once,
# so the crates in REPEATED, whose suites another module has, come without them.
rdma_rs_objects = $(patsubst %,rust/%/helpers.o,$(filter $(rdma_rs_helped),$(1))) \
	$(foreach crate,$(1),rust/$(crate)$(if \
		$(filter $(crate),$(filter $(rdma_rs_tested-y),$(2))),.nosuites).o) \
	$(if $(filter rdma_bindings,$(filter $(rdma_rs_tested-y),$(1))),rust/rdma_bindings/layout.o)

efa-y := drivers/efa/efa_rs.o $(call rdma_rs_objects,$(efa_rs_crates))
rdma_rs_in_efa := $(if $(filter efa,$(rdma_rs_drivers)),$(efa_rs_crates))
mana_rs_objects := drivers/mana/mana_rs.o \
	$(call rdma_rs_objects,$(mana_rs_crates),$(rdma_rs_in_efa))
mana_ib_rs_objects := drivers/mana_ib/mana_ib_rs.o \
	$(call rdma_rs_objects,$(mana_ib_rs_crates),$(rdma_rs_in_efa) $(mana_rs_crates))
mana-y := $(mana_rs_objects) drivers/mana/same_build.o
mana_ib-y := $(mana_ib_rs_objects) drivers/mana_ib/same_build.o
rdma_example_rs-y := samples/rdma_example_rs.o \
	$(call rdma_rs_objects,$(rdma_example_rs_crates),$(rdma_rs_crates))

ccflags-y += -I$(src)/include
# The helpers' prototypes are the ones that bindgen generates.
$(foreach crate,$(rdma_rs_helped),$(eval CFLAGS_REMOVE_rust/$(crate)/helpers.o := \
	-Wmissing-prototypes -Wmissing-declarations))

# Crates

# Where include!() finds the generated bindings.
export RDMA_RS_GENERATED := $(abspath $(obj))/rust

rustflags-y += -L $(obj)/rust
rustflags-$(RDMA_RS_KUNIT) += --cfg CONFIG_RDMA_RS_KUNIT_TEST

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
$(eval $(call rdma_rs_uses,drivers/efa/efa_rs.o,$(efa_rs_crates)))
$(eval $(call rdma_rs_uses,drivers/mana/mana_rs.o,$(mana_rs_crates)))
$(eval $(call rdma_rs_uses,drivers/mana_ib/mana_ib_rs.o,$(mana_ib_rs_crates)))
$(eval $(call rdma_rs_uses,samples/rdma_example_rs.o,$(rdma_example_rs_crates)))

$(patsubst %,$(obj)/rust/%.o,$(filter-out gdma,$(rdma_rs_crates))): \
		$(obj)/rust/%.o: $(src)/rust/%/lib.rs FORCE
	+$(call if_changed_rule,rustc_o_rs)

$(obj)/rust/gdma.o: $(src)/drivers/gdma/lib.rs FORCE
	+$(call if_changed_rule,rustc_o_rs)

$(obj)/rust/%.nosuites.o: private OBJCOPYFLAGS := \
	--rename-section .kunit_test_suites=.data.unregistered_suites
$(rdma_rs_tested-y:%=$(obj)/rust/%.nosuites.o): $(obj)/rust/%.nosuites.o: $(obj)/rust/%.o FORCE
	$(call if_changed,objcopy)

targets += $(rdma_rs_crates:%=rust/%.o)

# The MANA modules share Rust values, whose layout holds within one build only.
# So mana_ib needs a symbol of mana's that is named after all the code of both.

filechk_mana_same_build = \
	echo "$(pound)define MANA_SAME_BUILD mana_of_the_same_build_$$(cat $(real-prereqs) | sha256sum | cut -c1-16)"

$(obj)/drivers/mana_same_build.h: $(addprefix $(obj)/,$(mana_rs_objects) $(mana_ib_rs_objects)) FORCE
	$(call filechk,mana_same_build)

$(obj)/drivers/mana/same_build.o $(obj)/drivers/mana_ib/same_build.o: $(obj)/drivers/mana_same_build.h
CFLAGS_drivers/mana/same_build.o := -I$(obj)/drivers
CFLAGS_drivers/mana_ib/same_build.o := -I$(obj)/drivers
clean-files += drivers/mana_same_build.h

# Documentation

rdma_rs_documented := $(filter-out %_bindings,$(rdma_rs_crates))
always-$(RDMA_RS_DOC) += $(rdma_rs_documented:%=doc/%/index.html)

quiet_cmd_rdma_rs_rustdoc = RUSTDOC $*
      cmd_rdma_rs_rustdoc = \
	RUST_MODFILE=$* $(RUSTDOC) $(filter-out --remap-path-prefix=%,$(KBUILD_RUSTFLAGS)) -Dwarnings \
		@$(objtree)/include/generated/rustc_cfg --cfg MODULE -Zunstable-options \
		-Zcrate-attr=no_std -Zcrate-attr='feature($(rust_allowed_features))' --sysroot=/dev/null \
		$(addprefix --extern ,pin_init kernel zerocopy zerocopy_derive) $(rdma_rs_externs_rust/$*.o) \
		-L $(objtree)/rust -L $(obj)/rust --crate-name $* -o $(obj)/doc \
		$(wildcard $(src)/rust/$*/lib.rs $(src)/drivers/$*/lib.rs)

$(rdma_rs_documented:%=$(obj)/doc/%/index.html): $(obj)/doc/%/index.html: $(obj)/rust/%.o
	+$(call cmd,rdma_rs_rustdoc)

# Bindings
#
# The kernel's bindgen rule is out of an external module's reach. Only flags
# that decide what the headers declare, or how it is laid out, are passed on,
# because clang rejects many of GCC's others.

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
	sed -Ei 's/pub fn rdma_rs_helper_([a-z0-9_]*)/$(pound)[link_name = "rdma_rs_helper_\1"] pub fn \1/' $@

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
