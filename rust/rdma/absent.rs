// SPDX-License-Identifier: GPL-2.0

//! [`Infallible`] stands for a kind of object that a driver does not have.

use crate::{
    cq::{
        Cq,
        CqInit, //
    },
    mr::{
        Mr,
        MrInit, //
    },
    qp::{
        AttrMask,
        Qp,
        QpAttr,
        QpCap,
        QpInit,
        QpModify, //
    },
    Caller,
    Driver,
    User, //
};
use core::convert::Infallible;
use kernel::prelude::*;

impl<D: Driver> Cq<D> for Infallible {
    fn new(_: &D, _: &CqInit<'_>, _: &Caller<'_, D>) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn entries(&self) -> u32 {
        match *self {}
    }
}

impl<D: Driver> Qp<D> for Infallible {
    fn new(_: &D, _: &QpInit<'_, D>, _: &Caller<'_, D>) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn number(&self) -> u32 {
        match *self {}
    }

    fn cap(&self) -> QpCap {
        match *self {}
    }

    fn modify(&self, _: &D, _: &QpModify, _: &Caller<'_, D>) -> Result {
        match *self {}
    }

    fn query(&self, _: &D, _: AttrMask, _: &mut QpAttr) -> Result {
        match *self {}
    }

    fn destroy(&self, _: &D) -> Result {
        match *self {}
    }
}

impl<D: Driver> Mr<D> for Infallible {
    fn new(_: &D, _: &D::Pd, _: &MrInit, _: &User<'_, D>) -> Result<Self> {
        Err(EOPNOTSUPP)
    }

    fn lkey(&self) -> u32 {
        match *self {}
    }

    fn rkey(&self) -> u32 {
        match *self {}
    }

    fn destroy(&self, _: &D) -> Result {
        match *self {}
    }
}
