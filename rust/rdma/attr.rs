// SPDX-License-Identifier: GPL-2.0

//! Attributes of devices and ports.

use crate::bindings;

/// A global identifier: the address of a port.
pub type Gid = [u8; 16];

/// A device's identity and limits. Each starts as zero, which means that it is not supported.
#[derive(Default)]
#[non_exhaustive]
pub struct DeviceAttr {
    /// The vendor's id.
    pub vendor_id: u32,
    /// The vendor's id for this model.
    pub vendor_part_id: u32,
    /// The hardware's version.
    pub hw_ver: u32,
    /// The size of the largest MR, in bytes.
    pub max_mr_size: u64,
    /// The page sizes that an MR can have, one bit for each.
    pub page_size_cap: u64,
    /// The most QPs.
    pub max_qp: u32,
    /// The most work requests in one queue.
    pub max_qp_wr: u32,
    /// The most scatter-gather entries in a send.
    pub max_send_sge: u32,
    /// The most scatter-gather entries in a receive.
    pub max_recv_sge: u32,
    /// The most scatter-gather entries in an RDMA read.
    pub max_sge_rd: u32,
    /// The most CQs.
    pub max_cq: u32,
    /// The most entries in one CQ.
    pub max_cqe: u32,
    /// The most MRs.
    pub max_mr: u32,
    /// The most PDs.
    pub max_pd: u32,
    /// The most AHs.
    pub max_ah: u32,
    /// The most partition keys.
    pub max_pkeys: u16,
}

impl DeviceAttr {
    pub(crate) fn to_raw(&self) -> bindings::ib_device_attr {
        bindings::ib_device_attr {
            vendor_id: self.vendor_id,
            vendor_part_id: self.vendor_part_id,
            hw_ver: self.hw_ver,
            max_mr_size: self.max_mr_size,
            page_size_cap: self.page_size_cap,
            max_qp: self.max_qp,
            max_qp_wr: self.max_qp_wr,
            max_send_sge: self.max_send_sge,
            max_recv_sge: self.max_recv_sge,
            max_sge_rd: self.max_sge_rd,
            max_cq: self.max_cq,
            max_cqe: self.max_cqe,
            max_mr: self.max_mr,
            max_pd: self.max_pd,
            max_ah: self.max_ah,
            max_pkeys: self.max_pkeys,
            ..Default::default()
        }
    }
}

/// The signalling rate of one lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u16)]
pub enum Speed {
    /// 2.5 Gb/s.
    #[default]
    Sdr = bindings::IB_SPEED_SDR as u16,
    /// 5 Gb/s.
    Ddr = bindings::IB_SPEED_DDR as u16,
    /// 10 Gb/s.
    Qdr = bindings::IB_SPEED_QDR as u16,
    /// 10 Gb/s, with 64b/66b encoding.
    Fdr10 = bindings::IB_SPEED_FDR10 as u16,
    /// 14 Gb/s.
    Fdr = bindings::IB_SPEED_FDR as u16,
    /// 25 Gb/s.
    Edr = bindings::IB_SPEED_EDR as u16,
    /// 50 Gb/s.
    Hdr = bindings::IB_SPEED_HDR as u16,
    /// 100 Gb/s.
    Ndr = bindings::IB_SPEED_NDR as u16,
    /// 200 Gb/s.
    Xdr = bindings::IB_SPEED_XDR as u16,
}

/// The number of lanes in a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
pub enum Width {
    /// One lane.
    #[default]
    X1 = bindings::IB_WIDTH_1X as u8,
    /// Two lanes.
    X2 = bindings::IB_WIDTH_2X as u8,
    /// Four lanes.
    X4 = bindings::IB_WIDTH_4X as u8,
    /// Eight lanes.
    X8 = bindings::IB_WIDTH_8X as u8,
    /// Twelve lanes.
    X12 = bindings::IB_WIDTH_12X as u8,
}

/// A port's state and limits.
#[derive(Default)]
#[non_exhaustive]
pub struct PortAttr {
    /// Whether the link is up and carries traffic.
    pub active: bool,
    /// The largest MTU in bytes. It is reported as the InfiniBand MTU that fits.
    pub max_mtu: u32,
    /// The current MTU in bytes, which is reported likewise.
    pub active_mtu: u32,
    /// The size of the largest message, in bytes.
    pub max_msg_size: u32,
    /// The number of GIDs. Only the first answer counts.
    pub gid_table_len: u16,
    /// The number of partition keys. Only the first answer counts.
    pub pkey_table_len: u16,
    /// The LID mask count.
    pub lmc: u8,
    /// The number of virtual lanes, in InfiniBand's encoding.
    pub max_vl_num: u8,
    /// The rate of each lane.
    pub speed: Speed,
    /// The number of lanes.
    pub width: Width,
}

impl PortAttr {
    pub(crate) fn to_raw(&self) -> bindings::ib_port_attr {
        // SAFETY: The function has no requirements.
        let mtu = |bytes: u32| unsafe {
            bindings::ib_mtu_int_to_enum(bytes.try_into().unwrap_or(i32::MAX))
        };
        let (state, phys_state) = if self.active {
            (
                bindings::IB_PORT_ACTIVE,
                bindings::IB_PORT_PHYS_STATE_LINK_UP,
            )
        } else {
            (
                bindings::IB_PORT_DOWN,
                bindings::IB_PORT_PHYS_STATE_DISABLED,
            )
        };
        bindings::ib_port_attr {
            state,
            phys_state: phys_state as u8,
            max_mtu: mtu(self.max_mtu),
            active_mtu: mtu(self.active_mtu),
            max_msg_sz: self.max_msg_size,
            gid_tbl_len: self.gid_table_len.into(),
            pkey_tbl_len: self.pkey_table_len,
            lmc: self.lmc,
            max_vl_num: self.max_vl_num,
            active_speed: self.speed as u16,
            active_width: self.width as u8,
            ..Default::default()
        }
    }
}
