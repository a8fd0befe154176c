// SPDX-License-Identifier: GPL-2.0

//! Checking a QP state transition, and building its `MODIFY_QP` command (`efa_verbs.c`).
//!
//! A QP goes from RESET through INIT and RTR to RTS, as an InfiniBand UD QP does. A command that
//! changes the state carries both the old and the new state.

use crate::device::PORT;
use efa_wire::admin::{
    self as wire,
    ModifyMask,
    ModifyQp, //
};
use kernel::prelude::*;
use rdma::qp::{
    Attr,
    AttrMask,
    QpModify,
    QpState,
    QpType, //
};

/// SRD follows InfiniBand's rules for UD, except that RTR to RTS may also set `rnr_retry`.
#[doc(alias = "efa_modify_srd_qp_is_ok")]
fn allowed(qp_type: wire::QpType, from: QpState, to: QpState, mask: AttrMask) -> bool {
    let mask = match (qp_type, from, to) {
        (wire::QpType::SRD, QpState::Rtr, QpState::Rts) => mask.without(Attr::RnrRetry),
        _ => mask,
    };
    QpType::Ud.allows(from, to, mask)
}

/// Checks `change` for a QP in `state`. Returns the command, without `qp_handle`, and the new
/// state.
#[doc(alias("efa_modify_qp_validate", "EFA_MODIFY_QP_SUPP_MASK"))]
pub(super) fn build_command(
    qp_type: wire::QpType,
    state: QpState,
    change: &QpModify,
) -> Result<(ModifyQp, QpState)> {
    let known = Attr::State
        | Attr::CurState
        | Attr::EnSqdAsyncNotify
        | Attr::PkeyIndex
        | Attr::Port
        | Attr::Qkey
        | Attr::SqPsn
        | Attr::RnrRetry;
    if !known.contains_all(change.mask) {
        return Err(EOPNOTSUPP);
    }
    let from = change.cur_qp_state.unwrap_or(state);
    let to = change.qp_state.unwrap_or(from);
    if !allowed(qp_type, from, to, change.mask) {
        return Err(EINVAL);
    }
    if change.port_num.is_some_and(|port| port != PORT)
        || change.pkey_index.is_some_and(|index| index != 0)
    {
        return Err(EOPNOTSUPP);
    }

    let moves = change.qp_state.is_some();
    // The device numbers the states as InfiniBand does.
    let encode = |state: QpState| wire::QpState::new(if moves { state as u32 } else { 0 });
    let command = ModifyQp {
        mask: ModifyMask::default()
            .with_state(moves)
            .with_current_state(moves)
            .with_qkey(change.qkey.is_some())
            .with_sq_psn(change.sq_psn.is_some())
            .with_sq_drained_notify(change.en_sqd_async_notify.is_some())
            .with_rnr_retry(change.rnr_retry.is_some()),
        state: encode(to),
        current_state: encode(from),
        qkey: change.qkey.unwrap_or(0).into(),
        sq_psn: change.sq_psn.unwrap_or(0).into(),
        sq_drained_notify: change.en_sqd_async_notify.unwrap_or(false).into(),
        rnr_retry: change.rnr_retry.unwrap_or(0),
        ..Default::default()
    };
    Ok((command, to))
}

#[cfg(CONFIG_RDMA_RS_KUNIT_TEST)]
#[kunit_tests(efa_rs_qp_states)]
mod tests {
    use super::*;
    use Attr::*;
    use QpState::*;

    const OPTIONAL: [Attr; 7] = [
        CurState,
        EnSqdAsyncNotify,
        PkeyIndex,
        Port,
        Qkey,
        SqPsn,
        RnrRetry,
    ];

    fn mask(attrs: &[Attr]) -> AttrMask {
        attrs
            .iter()
            .fold(AttrMask::empty(), |mask, attr| mask | *attr)
    }

    /// Returns the attributes that a transition requires, and its optional ones.
    fn rule(srd: bool, from: QpState, to: QpState) -> Option<(AttrMask, AttrMask)> {
        let (needs, takes): (&[Attr], &[Attr]) = match (from, to) {
            (Reset, Error) => return None,
            (_, Reset | Error) => (&[], &[]),
            (Reset, Init) => (&[PkeyIndex, Port, Qkey], &[]),
            (Init, Init) => (&[], &[PkeyIndex, Port, Qkey]),
            (Init, Rtr) | (Sqd, Sqd) => (&[], &[PkeyIndex, Qkey]),
            (Rtr, Rts) if srd => (&[SqPsn], &[CurState, Qkey, RnrRetry]),
            (Rtr, Rts) => (&[SqPsn], &[CurState, Qkey]),
            (Rts | Sqd | Sqe, Rts) => (&[], &[CurState, Qkey]),
            (Rts, Sqd) => (&[], &[EnSqdAsyncNotify]),
            _ => return None,
        };
        Some((mask(needs), mask(takes)))
    }

    fn to_init() -> QpModify {
        let mut change = QpModify::default();
        change.mask = mask(&[State, PkeyIndex, Port, Qkey]);
        (change.qp_state, change.qkey) = (Some(Init), Some(0x11));
        (change.port_num, change.pkey_index) = (Some(1), Some(0));
        change
    }

    #[test]
    fn every_transition_with_every_mask() {
        for (qp_type, srd) in [(wire::QpType::UD, false), (wire::QpType::SRD, true)] {
            for (from, to) in QpState::ALL
                .into_iter()
                .flat_map(|from| QpState::ALL.map(|to| (from, to)))
            {
                for subset in 0..1 << OPTIONAL.len() {
                    let chosen = OPTIONAL
                        .iter()
                        .enumerate()
                        .filter(|(bit, _)| subset >> bit & 1 == 1);
                    let asked = chosen.fold(AttrMask::empty(), |mask, (_, attr)| mask | *attr);
                    let expected = rule(srd, from, to).is_some_and(|(needs, takes)| {
                        asked.contains_all(needs) && (needs | takes).contains_all(asked)
                    });
                    assert_eq!(allowed(qp_type, from, to, asked | State), expected);
                }
            }
        }
    }

    #[test]
    fn a_transition_carries_both_states() -> Result {
        let mut change = QpModify::default();
        change.mask = mask(&[State, SqPsn, RnrRetry]);
        (change.qp_state, change.sq_psn, change.rnr_retry) = (Some(Rts), Some(0x1234), Some(3));
        let (command, next) = build_command(wire::QpType::SRD, Rtr, &change)?;
        assert_eq!(next, Rts);
        assert_eq!(command.mask.get(), 0b10_1011);
        assert_eq!(
            (command.current_state, command.state),
            (wire::QpState::RTR, wire::QpState::RTS)
        );
        assert_eq!((command.sq_psn.get(), command.rnr_retry), (0x1234, 3));
        Ok(())
    }

    #[test]
    fn a_change_in_place_carries_no_state() -> Result {
        let mut change = QpModify::default();
        (change.mask, change.qkey) = (Qkey.into(), Some(0x22));
        let (command, next) = build_command(wire::QpType::UD, Rts, &change)?;
        assert_eq!(next, Rts);
        assert_eq!(
            (command.mask.get(), command.state.get(), command.qkey.get()),
            (0b100, 0, 0x22)
        );
        Ok(())
    }

    #[test]
    fn each_fault_has_its_errno() {
        let error =
            |state, change: &QpModify| build_command(wire::QpType::SRD, state, change).err();
        assert_eq!(error(Reset, &to_init()), None);
        assert_eq!(error(Rts, &to_init()), Some(EINVAL));

        let faults: [fn(&mut QpModify); 3] = [
            |change| change.port_num = Some(2),
            |change| change.pkey_index = Some(1),
            |change| change.mask |= Cap,
        ];
        for fault in faults {
            let mut change = to_init();
            fault(&mut change);
            assert_eq!(error(Reset, &change), Some(EOPNOTSUPP));
        }
    }
}
