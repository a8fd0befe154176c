// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of QEMU's plugin interface that the counter uses. Debian has no package with
//! `qemu-plugin.h`. The symbols are found in QEMU and its GLib when the plugin is loaded.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// The version that these declarations are for, which is QEMU 11.1's.
pub const API_VERSION: c_int = 7;

/// An object of QEMU's, such as a block, an instruction, a register or a scoreboard.
pub type Handle = *mut c_void;
pub type VcpuCallback = unsafe extern "C" fn(vcpu: c_uint, data: *mut c_void);
pub type TranslationCallback = unsafe extern "C" fn(block: Handle, data: *mut c_void);

/// `QEMU_PLUGIN_CB_NO_REGS` and `QEMU_PLUGIN_CB_R_REGS`.
pub const NO_REGISTERS: c_int = 0;
pub const READS_REGISTERS: c_int = 1;
/// `QEMU_PLUGIN_INLINE_ADD_U64`.
pub const INLINE_ADD: c_int = 0;

/// `qemu_plugin_u64`: a word in each vCPU's entry of a scoreboard.
#[repr(C)]
pub struct Word {
    pub scoreboard: Handle,
    pub offset: usize,
}

/// GLib's `GArray` and `GByteArray`.
#[repr(C)]
pub struct Array<T> {
    pub data: *mut T,
    pub len: c_uint,
}

/// `qemu_plugin_reg_descriptor`.
#[repr(C)]
pub struct Register {
    pub handle: Handle,
    pub name: *const c_char,
    feature: *const c_char,
    is_readonly: bool,
}

extern "C" {
    pub fn qemu_plugin_register_vcpu_init_cb(id: u64, callback: VcpuCallback, data: *mut c_void);
    pub fn qemu_plugin_register_vcpu_tb_trans_cb(
        id: u64,
        callback: TranslationCallback,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_tb_exec_cb(
        block: Handle,
        callback: VcpuCallback,
        flags: c_int,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_cb(
        instruction: Handle,
        callback: VcpuCallback,
        flags: c_int,
        data: *mut c_void,
    );
    pub fn qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(
        instruction: Handle,
        operation: c_int,
        word: Word,
        operand: u64,
    );

    pub fn qemu_plugin_tb_vaddr(block: Handle) -> u64;
    pub fn qemu_plugin_tb_n_insns(block: Handle) -> usize;
    pub fn qemu_plugin_tb_get_insn(block: Handle, index: usize) -> Handle;
    pub fn qemu_plugin_insn_vaddr(instruction: Handle) -> u64;
    pub fn qemu_plugin_insn_data(instruction: Handle, buffer: *mut u8, room: usize) -> usize;

    pub fn qemu_plugin_scoreboard_new(entry_size: usize) -> Handle;
    pub fn qemu_plugin_scoreboard_find(scoreboard: Handle, vcpu: c_uint) -> *mut c_void;

    pub fn qemu_plugin_get_registers() -> *mut Array<Register>;
    pub fn qemu_plugin_read_register(register: Handle, value: *mut Array<u8>) -> bool;

    pub fn g_byte_array_new() -> *mut Array<u8>;
    pub fn g_byte_array_set_size(array: *mut Array<u8>, len: c_uint) -> *mut Array<u8>;
}
