// SPDX-License-Identifier: GPL-2.0

//! QP types, states and attributes.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! C uses `struct ib_qp_attr` with a mask in both directions. Here [`QpModify`] is the input of
//! `modify_qp`, in which an attribute outside the mask cannot be read, and [`QpAttr`] is the output
//! of `query_qp`. Both are plain values, for any context.

use crate::{
    ah::AhAttr,
    attr::Mtu,
    bindings,
    mr::Access, //
};
use kernel::{
    impl_flags,
    prelude::*, //
};

/// The type of a QP.
#[doc(alias = "ib_qp_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum QpType {
    /// The general services interface (QP1), for MADs.
    Gsi = bindings::IB_QPT_GSI,
    /// Reliable connection.
    Rc = bindings::IB_QPT_RC,
    /// Unreliable connection.
    Uc = bindings::IB_QPT_UC,
    /// Unreliable datagram.
    Ud = bindings::IB_QPT_UD,
    /// Raw Ethernet frames.
    RawPacket = bindings::IB_QPT_RAW_PACKET,
    /// A driver-specific type, given in the udata.
    Driver = bindings::IB_QPT_DRIVER,
}

impl QpType {
    pub(super) fn from_raw(raw: bindings::ib_qp_type) -> Result<Self> {
        [
            Self::Gsi,
            Self::Rc,
            Self::Uc,
            Self::Ud,
            Self::RawPacket,
            Self::Driver,
        ]
        .into_iter()
        .find(|known| *known as u32 == raw)
        .ok_or(EOPNOTSUPP)
    }

    /// Returns whether the InfiniBand specification allows this transition with the attributes in
    /// `mask`.
    ///
    /// The core has no rules for [`Self::Driver`], so for that type the result is always `false`.
    #[doc(alias = "ib_modify_qp_is_ok")]
    pub fn allows(self, from: QpState, to: QpState, mask: AttrMask) -> bool {
        self != Self::Driver
            // SAFETY: The states, and every other type, are within the core's table.
            && unsafe { bindings::ib_modify_qp_is_ok(from as u32, to as u32, self as u32, mask.0) }
    }
}

/// The state of a QP.
#[doc(alias = "ib_qp_state")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum QpState {
    /// New, or reset.
    #[default]
    Reset = bindings::IB_QPS_RESET,
    /// Receives may be posted.
    Init = bindings::IB_QPS_INIT,
    /// Ready to receive.
    Rtr = bindings::IB_QPS_RTR,
    /// Ready to send.
    Rts = bindings::IB_QPS_RTS,
    /// The send queue is drained, or being drained.
    Sqd = bindings::IB_QPS_SQD,
    /// The send queue has failed.
    Sqe = bindings::IB_QPS_SQE,
    /// Both queues have failed.
    Error = bindings::IB_QPS_ERR,
}

impl QpState {
    /// Every state, in InfiniBand's order.
    pub const ALL: [Self; 7] = [
        Self::Reset,
        Self::Init,
        Self::Rtr,
        Self::Rts,
        Self::Sqd,
        Self::Sqe,
        Self::Error,
    ];
}

impl TryFrom<u32> for QpState {
    type Error = Error;

    fn try_from(raw: u32) -> Result<Self> {
        Self::ALL
            .into_iter()
            .find(|state| *state as u32 == raw)
            .ok_or(EINVAL)
    }
}

impl_flags!(
    /// A set of QP attributes. A set from user space may have bits that [`Attr`] lacks.
    #[doc(alias = "qp_attr_mask")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct AttrMask(u32);

    /// A QP attribute.
    #[doc(alias = "ib_qp_attr_mask")]
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub enum Attr {
        /// The state to move to.
        State = bindings::IB_QP_STATE,
        /// The state that the caller assumes the QP is in.
        CurState = bindings::IB_QP_CUR_STATE,
        /// Whether to raise an event when the SQ has drained.
        EnSqdAsyncNotify = bindings::IB_QP_EN_SQD_ASYNC_NOTIFY,
        /// The P_Key index.
        PkeyIndex = bindings::IB_QP_PKEY_INDEX,
        /// The port.
        Port = bindings::IB_QP_PORT,
        /// The Q_Key that incoming datagrams must carry.
        Qkey = bindings::IB_QP_QKEY,
        /// The number of retries after an RNR NAK.
        RnrRetry = bindings::IB_QP_RNR_RETRY,
        /// The next PSN to send.
        SqPsn = bindings::IB_QP_SQ_PSN,
        /// The sizes of the queues.
        Cap = bindings::IB_QP_CAP,
        /// The remote operations that the QP allows.
        AccessFlags = bindings::IB_QP_ACCESS_FLAGS,
        /// The path MTU.
        PathMtu = bindings::IB_QP_PATH_MTU,
        /// The local ACK timeout.
        Timeout = bindings::IB_QP_TIMEOUT,
        /// The number of retries after a timeout or a sequence error.
        RetryCnt = bindings::IB_QP_RETRY_CNT,
        /// The next PSN to receive.
        RqPsn = bindings::IB_QP_RQ_PSN,
        /// The maximum number of outstanding RDMA reads and atomics as requester.
        MaxQpRdAtomic = bindings::IB_QP_MAX_QP_RD_ATOMIC,
        /// The delay that the QP asks for in an RNR NAK.
        MinRnrTimer = bindings::IB_QP_MIN_RNR_TIMER,
        /// The maximum number of outstanding RDMA reads and atomics as responder.
        MaxDestRdAtomic = bindings::IB_QP_MAX_DEST_RD_ATOMIC,
        /// The destination QP number.
        DestQpn = bindings::IB_QP_DEST_QPN,
        /// The send rate limit, in kb/s.
        RateLimit = bindings::IB_QP_RATE_LIMIT,
        /// The address vector of the primary path.
        Av = bindings::IB_QP_AV,
    }
);

impl AttrMask {
    pub(super) fn from_raw(raw: c_int) -> Self {
        Self(raw as u32)
    }

    /// Returns the set without `attr`.
    pub fn without(self, attr: Attr) -> Self {
        Self(self.0 & !(attr as u32))
    }
}

/// The queue sizes of a QP.
#[doc(alias = "ib_qp_cap")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpCap {
    /// The maximum number of outstanding sends.
    pub max_send_wr: u32,
    /// The maximum number of outstanding receives.
    pub max_recv_wr: u32,
    /// The maximum number of scatter-gather entries in a send.
    pub max_send_sge: u32,
    /// The maximum number of scatter-gather entries in a receive.
    pub max_recv_sge: u32,
    /// The maximum number of bytes that a send can carry inline.
    pub max_inline_data: u32,
}

impl QpCap {
    pub(super) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            max_send_wr: raw.max_send_wr,
            max_recv_wr: raw.max_recv_wr,
            max_send_sge: raw.max_send_sge,
            max_recv_sge: raw.max_recv_sge,
            max_inline_data: raw.max_inline_data,
        }
    }

    pub(super) fn store(self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}

/// The arguments of `modify_qp`. An attribute that is not in the mask is [`None`].
#[doc(alias = "ib_qp_attr")]
#[derive(Default)]
#[non_exhaustive]
pub struct QpModify {
    /// The attributes to change, including any that have no field here.
    #[doc(alias = "attr_mask")]
    pub mask: AttrMask,
    /// See [`Attr::State`].
    pub qp_state: Option<QpState>,
    /// See [`Attr::CurState`].
    pub cur_qp_state: Option<QpState>,
    /// See [`Attr::EnSqdAsyncNotify`].
    pub en_sqd_async_notify: Option<bool>,
    /// See [`Attr::PkeyIndex`].
    pub pkey_index: Option<u16>,
    /// See [`Attr::Port`].
    pub port_num: Option<u32>,
    /// See [`Attr::Qkey`].
    pub qkey: Option<u32>,
    /// See [`Attr::RnrRetry`].
    pub rnr_retry: Option<u8>,
    /// See [`Attr::SqPsn`].
    pub sq_psn: Option<u32>,
    /// See [`Attr::AccessFlags`].
    pub qp_access_flags: Option<Access>,
    /// See [`Attr::PathMtu`]. Also [`None`] if the value is not a valid MTU, so that a driver
    /// without path MTUs can reject the attribute with the same errno whatever its value.
    pub path_mtu: Option<Mtu>,
    /// See [`Attr::Timeout`].
    pub timeout: Option<u8>,
    /// See [`Attr::RetryCnt`].
    pub retry_cnt: Option<u8>,
    /// See [`Attr::RqPsn`].
    pub rq_psn: Option<u32>,
    /// See [`Attr::MaxQpRdAtomic`].
    pub max_rd_atomic: Option<u8>,
    /// See [`Attr::MinRnrTimer`].
    pub min_rnr_timer: Option<u8>,
    /// See [`Attr::MaxDestRdAtomic`].
    pub max_dest_rd_atomic: Option<u8>,
    /// See [`Attr::DestQpn`].
    pub dest_qp_num: Option<u32>,
    /// See [`Attr::RateLimit`].
    pub rate_limit: Option<u32>,
    /// See [`Attr::Av`].
    pub ah_attr: Option<AhAttr>,
}

impl QpModify {
    /// # Safety
    ///
    /// `raw` must be valid for reads, and initialised in the fields that `mask` selects.
    #[inline]
    pub(super) unsafe fn from_raw(
        raw: *const bindings::ib_qp_attr,
        mask: AttrMask,
    ) -> Result<Self> {
        macro_rules! field {
            ($attr:ident, $field:ident) => {
                // SAFETY: The field is read only if the mask selects it.
                mask.contains(Attr::$attr).then(|| unsafe { (*raw).$field })
            };
        }
        Ok(Self {
            mask,
            qp_state: field!(State, qp_state).map(QpState::try_from).transpose()?,
            cur_qp_state: field!(CurState, cur_qp_state)
                .map(QpState::try_from)
                .transpose()?,
            en_sqd_async_notify: field!(EnSqdAsyncNotify, en_sqd_async_notify).map(|on| on != 0),
            pkey_index: field!(PkeyIndex, pkey_index),
            port_num: field!(Port, port_num),
            qkey: field!(Qkey, qkey),
            rnr_retry: field!(RnrRetry, rnr_retry),
            sq_psn: field!(SqPsn, sq_psn),
            qp_access_flags: field!(AccessFlags, qp_access_flags).map(Access::from_raw),
            path_mtu: field!(PathMtu, path_mtu).and_then(|mtu| Mtu::from_raw(mtu).ok()),
            timeout: field!(Timeout, timeout),
            retry_cnt: field!(RetryCnt, retry_cnt),
            rq_psn: field!(RqPsn, rq_psn),
            max_rd_atomic: field!(MaxQpRdAtomic, max_rd_atomic),
            min_rnr_timer: field!(MinRnrTimer, min_rnr_timer),
            max_dest_rd_atomic: field!(MaxDestRdAtomic, max_dest_rd_atomic),
            dest_qp_num: field!(DestQpn, dest_qp_num),
            rate_limit: field!(RateLimit, rate_limit),
            // SAFETY: With `IB_QP_AV` in the mask, the core has resolved the address and holds its
            // source GID entry.
            ah_attr: field!(Av, ah_attr).map(|raw| unsafe { AhAttr::from_raw(&raw) }),
        })
    }
}

/// The attributes that `query_qp` returns. The sizes come from [`Qp::cap`](super::Qp::cap).
#[doc(alias = "ib_qp_attr")]
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct QpAttr {
    /// The state.
    pub qp_state: QpState,
    /// Whether the send queue is still draining.
    pub sq_draining: bool,
    /// See [`Attr::Port`].
    pub port_num: u32,
    /// See [`Attr::Qkey`].
    pub qkey: u32,
    /// See [`Attr::RnrRetry`].
    pub rnr_retry: u8,
    /// See [`Attr::SqPsn`].
    pub sq_psn: u32,
    /// See [`Attr::AccessFlags`].
    pub qp_access_flags: Access,
    /// See [`Attr::PathMtu`].
    pub path_mtu: Option<Mtu>,
    /// See [`Attr::Timeout`].
    pub timeout: u8,
    /// See [`Attr::RetryCnt`].
    pub retry_cnt: u8,
    /// See [`Attr::RqPsn`].
    pub rq_psn: u32,
    /// See [`Attr::MaxQpRdAtomic`].
    pub max_rd_atomic: u8,
    /// See [`Attr::MinRnrTimer`].
    pub min_rnr_timer: u8,
    /// See [`Attr::MaxDestRdAtomic`].
    pub max_dest_rd_atomic: u8,
    /// See [`Attr::DestQpn`].
    pub dest_qp_num: u32,
    /// See [`Attr::RateLimit`].
    pub rate_limit: u32,
    /// See [`Attr::Av`].
    pub ah_attr: Option<AhAttr>,
}

impl QpAttr {
    /// Copies the attributes that `change` sets, for a driver whose device has no query command. A
    /// move to RESET first clears all but the port.
    pub fn apply(&mut self, change: &QpModify) {
        macro_rules! take {
            ($($field:ident)*) => {
                $(if let Some(value) = change.$field {
                    self.$field = value;
                })*
            };
        }
        if change.qp_state == Some(QpState::Reset) {
            *self = Self {
                port_num: self.port_num,
                ..Self::default()
            };
        }
        take!(qp_state port_num qkey rnr_retry sq_psn qp_access_flags timeout retry_cnt rq_psn);
        take!(max_rd_atomic min_rnr_timer max_dest_rd_atomic dest_qp_num rate_limit);
        self.path_mtu = change.path_mtu.or(self.path_mtu);
        if change.ah_attr.is_some() {
            self.ah_attr = change.ah_attr;
        }
    }

    pub(super) fn to_raw(&self, cap: bindings::ib_qp_cap) -> bindings::ib_qp_attr {
        bindings::ib_qp_attr {
            qp_state: self.qp_state as u32,
            sq_draining: self.sq_draining.into(),
            port_num: self.port_num,
            qkey: self.qkey,
            rnr_retry: self.rnr_retry,
            sq_psn: self.sq_psn,
            qp_access_flags: u32::from(self.qp_access_flags) as c_int,
            path_mtu: self.path_mtu.map_or(0, |mtu| mtu as u32),
            timeout: self.timeout,
            retry_cnt: self.retry_cnt,
            rq_psn: self.rq_psn,
            max_rd_atomic: self.max_rd_atomic,
            min_rnr_timer: self.min_rnr_timer,
            max_dest_rd_atomic: self.max_dest_rd_atomic,
            dest_qp_num: self.dest_qp_num,
            rate_limit: self.rate_limit,
            ah_attr: self.ah_attr.map(AhAttr::to_raw).unwrap_or_default(),
            cap,
            ..Default::default()
        }
    }
}
