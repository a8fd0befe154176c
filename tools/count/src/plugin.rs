// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The callbacks that QEMU runs. A panic in one of them aborts QEMU, with its message.

use std::ffi::{c_char, c_int, c_uint, c_void, CStr, OsStr};
use std::fs::File;
use std::io::BufWriter;
use std::mem::{self, offset_of};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::{ptr, slice};

use crate::decode::{decode, Instruction};
use crate::qemu::*;
use crate::stacks::Stacks;
use crate::tree::{Counts, NodeId, Tree};

/// The most bytes in an x86 instruction.
const LONGEST: usize = 15;

#[derive(Default)]
struct Window {
    tree: Tree,
    stacks: Stacks,
    /// The block that the scoreboard is counting.
    running: NodeId,
}

static WINDOW: Mutex<Option<Window>> = Mutex::new(None);
/// Whether `WINDOW` has a value. This spares the boot a lock for each block.
static IS_OPEN: AtomicBool = AtomicBool::new(false);
static OUTPUT: OnceLock<File> = OnceLock::new();

// These three are set before the guest runs, and are never freed.
/// Its entry is a `Counts`.
static SCOREBOARD: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static RSP: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static RSP_VALUE: AtomicPtr<Array<u8>> = AtomicPtr::new(ptr::null_mut());

/// Returns what has run since the last call.
///
/// # Safety
///
/// The caller must be a callback of the vCPU.
unsafe fn take_counts() -> Counts {
    // SAFETY: The scoreboard has a zero-initialised `Counts` for vCPU 0. Only that vCPU uses it,
    // and it is in this callback.
    mem::take(unsafe { &mut *qemu_plugin_scoreboard_find(SCOREBOARD.load(Relaxed), 0).cast() })
}

/// # Safety
///
/// The caller must be a callback of the vCPU that was registered with `READS_REGISTERS`.
unsafe fn stack_pointer() -> u64 {
    // SAFETY: `on_vcpu_start` has set both pointers, and only the one vCPU uses the array. QEMU
    // appends the register's bytes to it, and they are read only if there are eight.
    unsafe {
        let value = g_byte_array_set_size(RSP_VALUE.load(Relaxed), 0);
        qemu_plugin_read_register(RSP.load(Relaxed), value);
        assert_eq!((*value).len, 8, "cannot read rsp");
        u64::from_le_bytes((*value).data.cast::<[u8; 8]>().read())
    }
}

fn if_open(work: impl FnOnce(&mut Window)) {
    if IS_OPEN.load(Relaxed) {
        WINDOW.lock().unwrap().as_mut().map(work);
    }
}

unsafe extern "C" fn on_block(_: c_uint, address: *mut c_void) {
    if_open(|window| {
        // SAFETY: This is a callback of the vCPU, registered with `READS_REGISTERS`.
        let (counts, sp) = unsafe { (take_counts(), stack_pointer()) };
        window.tree.add(window.running, counts);
        window.running = window.stacks.block(&mut window.tree, address as u64, sp);
    });
}

unsafe extern "C" fn on_call(_: c_uint, address: *mut c_void) {
    if_open(|window| {
        // SAFETY: This is a callback of the vCPU, registered with `READS_REGISTERS`.
        let sp = unsafe { stack_pointer() };
        window.stacks.call(&mut window.tree, address as u64, sp);
    });
}

unsafe extern "C" fn on_open(_: c_uint, _: *mut c_void) {
    // SAFETY: This is a callback of the vCPU.
    unsafe { take_counts() };
    *WINDOW.lock().unwrap() = Some(Window::default());
    IS_OPEN.store(true, Relaxed);
}

unsafe extern "C" fn on_close(_: c_uint, _: *mut c_void) {
    IS_OPEN.store(false, Relaxed);
    if let (Some(mut window), Some(file)) = (WINDOW.lock().unwrap().take(), OUTPUT.get()) {
        // SAFETY: This is a callback of the vCPU.
        window.tree.add(window.running, unsafe { take_counts() });
        let written = window.tree.write(BufWriter::new(file));
        written.expect("cannot write the counts");
    }
}

/// Makes `instruction` count itself if it is the kernel's, and act if it is a program's marker.
/// Adding up whole blocks would be wrong, because an exception leaves a block early.
///
/// # Safety
///
/// `instruction` must belong to the block that is being translated.
unsafe fn instrument(instruction: Handle, in_kernel: bool) {
    let mut bytes = [0; LONGEST];
    // SAFETY: The handle is valid, and QEMU copies at most `LONGEST` bytes.
    let (len, address) = unsafe {
        (
            qemu_plugin_insn_data(instruction, bytes.as_mut_ptr(), LONGEST),
            qemu_plugin_insn_vaddr(instruction),
        )
    };
    let count = |offset| {
        let scoreboard = SCOREBOARD.load(Relaxed);
        let word = Word { scoreboard, offset };
        // SAFETY: The handles are valid, and each offset below is that of a `u64` in the entry.
        unsafe {
            qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(instruction, INLINE_ADD, word, 1)
        }
    };
    let hook = |callback: VcpuCallback, flags| {
        // SAFETY: The handle is valid, and no callback takes its data for a pointer.
        unsafe {
            qemu_plugin_register_vcpu_insn_exec_cb(instruction, callback, flags, address as _)
        }
    };
    if in_kernel {
        count(offset_of!(Counts, instructions));
    }
    match (in_kernel, decode(&bytes[..len])) {
        (true, Instruction::Locked) => count(offset_of!(Counts, locked)),
        (true, Instruction::Call) => hook(on_call, READS_REGISTERS),
        (false, Instruction::Open) => hook(on_open, NO_REGISTERS),
        (false, Instruction::Close) => hook(on_close, NO_REGISTERS),
        _ => {}
    }
}

unsafe extern "C" fn on_translation(block: Handle, _: *mut c_void) {
    // SAFETY: QEMU is translating `block`, so it and its instructions are valid until this returns.
    // `on_block` does not take its data for a pointer.
    unsafe {
        let address = qemu_plugin_tb_vaddr(block);
        let in_kernel = address >> 63 == 1;
        if in_kernel {
            qemu_plugin_register_vcpu_tb_exec_cb(block, on_block, READS_REGISTERS, address as _);
        }
        for index in 0..qemu_plugin_tb_n_insns(block) {
            instrument(qemu_plugin_tb_get_insn(block, index), in_kernel);
        }
    }
}

unsafe extern "C" fn on_vcpu_start(vcpu: c_uint, _: *mut c_void) {
    assert_eq!(vcpu, 0, "the counter needs -smp 1");
    // SAFETY: This callback may list the registers. An x86 vCPU has some, and the array is never freed.
    let registers = unsafe {
        let array = &*qemu_plugin_get_registers();
        slice::from_raw_parts(array.data, array.len as usize)
    };
    // SAFETY: Each name is a C string that QEMU keeps.
    let is_rsp = |register: &&Register| unsafe { CStr::from_ptr(register.name) } == c"rsp";
    let rsp = registers.iter().find(is_rsp);
    RSP.store(
        rsp.expect("the counter needs an x86-64 guest").handle,
        Relaxed,
    );
    // SAFETY: The function has no requirements.
    RSP_VALUE.store(unsafe { g_byte_array_new() }, Relaxed);
}

#[no_mangle]
#[allow(non_upper_case_globals)]
static qemu_plugin_version: c_int = API_VERSION;

/// QEMU's entry point. Returns 0 on success.
///
/// # Safety
///
/// `argv` must point to `argc` C strings, and `id` must be this plugin's.
#[no_mangle]
unsafe extern "C" fn qemu_plugin_install(
    id: u64,
    _info: *const c_void,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: `argv` is read only if it has a string.
    let argument = (argc == 1).then(|| unsafe { CStr::from_ptr(*argv) });
    let Some(path) = argument.and_then(|text| text.to_bytes().strip_prefix(b"out=")) else {
        eprintln!("rdma-count: give out=FILE as the only argument");
        return 1;
    };
    let path = OsStr::from_bytes(path);
    match File::create(path) {
        Ok(file) => drop(OUTPUT.set(file)),
        Err(error) => {
            eprintln!("rdma-count: cannot create {}: {error}", path.display());
            return 1;
        }
    }
    // SAFETY: `id` is this plugin's, and the callbacks do not use their data.
    unsafe {
        SCOREBOARD.store(qemu_plugin_scoreboard_new(size_of::<Counts>()), Relaxed);
        qemu_plugin_register_vcpu_init_cb(id, on_vcpu_start, ptr::null_mut());
        qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, ptr::null_mut());
    }
    0
}
