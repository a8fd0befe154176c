// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What only the Rust driver's packet path has. `datapath.sh` and `net-tool af-xdp` have the steps.

use rdma_lab::{Driver, Kernel};

use super::FAR;
use crate::cases::kernels::STOCK_DEVICES;
use crate::harness::Case;

/// A case that runs `script` with the functions of `datapath.sh`.
fn case(name: &str, script: &str) -> Case {
    let script = format!(". /src/tools/tests/mana/datapath.sh\n{script}");
    Case::guest(name, move |guest| FAR.run(guest, &script).map(drop)).driver(Driver::Rust)
}

/// A case that runs the shell function of this name, in the guest that most cases share.
fn check(name: &str) -> Case {
    case(&format!("mana::datapath::{name}"), name).devices(&super::DEVICES)
}

/// A case on the stock kernel, which is the only one with AF_XDP.
fn on_stock(name: &str, script: &str) -> Case {
    let case = case(name, script).devices(&STOCK_DEVICES);
    case.kernel(Kernel::Stock)
}

fn af_xdp(name: &str, script: &str) -> Case {
    on_stock(&format!("mana::af_xdp::{name}"), script)
}

/// A case that runs the check of this name in `net-tool af-xdp`.
fn socket_check(name: &str) -> Case {
    af_xdp(name, &format!("af_xdp {name}"))
}

/// The same, for a socket without `XDP_USE_NEED_WAKEUP`.
fn without_wakeup(name: &str) -> Case {
    let script = format!("af_xdp {name} no-wakeup");
    af_xdp(&format!("{name}::without_need_wakeup"), &script)
}

pub fn cases() -> Vec<Case> {
    vec![
        check("xdp_jumbo_frames"),
        check("xdp_bounce_buffers").kernel_arguments("swiotlb=force"),
        check("xdp_tx_burst"),
        check("byte_queue_limits"),
        check("restart_while_stalled").long(),
        check("queue_statistics"),
        check("napi_instances"),
        check("deferred_interrupts"),
        check("hashed_fields"),
        socket_check("traffic"),
        without_wakeup("traffic"),
        socket_check("empty_fill_ring"),
        without_wakeup("empty_fill_ring"),
        without_wakeup("threaded"),
        socket_check("pass"),
        socket_check("other_actions").long(),
        socket_check("ring_size"),
        socket_check("disabled_queue"),
        socket_check("mtu"),
        socket_check("refused_bind"),
        af_xdp("killed_under_traffic", "killed_under_traffic 1"),
        af_xdp("unbound_while_in_use", "unbound_while_in_use"),
        on_stock("stress::af_xdp::killed", "killed_under_traffic 30"),
    ]
}
