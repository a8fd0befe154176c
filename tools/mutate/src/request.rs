// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mutated copies of a uverbs ioctl. Their buffers have guard bytes, which show kernel overruns.

use std::ffi::c_int;
use std::ops::Range;
use std::{io, slice};

use nix::libc;

use crate::{distort, Outcome, Random, UVERBS_IOCTL};

/// Where Linux puts a program's heap, mappings and stack.
const USER: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;
/// The kernel's data, and its code.
const KERNEL: [Range<u64>; 2] = [
    0xffff_8800_0000_0000..0xffff_eb00_0000_0000,
    0xffff_ffff_8000_0000..0xffff_ffff_f000_0000,
];
/// NULL, an unmapped page, a non-canonical address, and an unused kernel address.
const BAD_ADDRESSES: [u64; 4] = [0, 0x1000, 1 << 62, 0xffff_8000_0000_0000];

const MAX_ATTRIBUTES: usize = 32;
/// The most by which a length grows.
const SLACK: usize = 256;
const POISON: u8 = 0xa5;

/// `struct ib_uverbs_ioctl_hdr`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Header {
    length: u16,
    object: u16,
    method: u16,
    count: u16,
    reserved: u64,
    driver: u32,
    more_reserved: u32,
}

/// `struct ib_uverbs_attr`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
struct Attribute {
    id: u16,
    len: u16,
    flags: u16,
    details: u16,
    data: u64,
}

#[repr(C)]
struct Ioctl(Header, [Attribute; MAX_ATTRIBUTES]);

/// An attribute, and a copy of what it points to, followed by poison.
#[derive(Clone)]
struct Argument {
    attribute: Attribute,
    memory: Option<Vec<u8>>,
}

/// A user address becomes invalid or moves by a few bytes, so that no DMA overwrites the program.
fn distort_word(word: u64, random: &mut Random) -> u64 {
    match (USER.contains(&word), random.below(2)) {
        (true, 0) => random.pick(&BAD_ADDRESSES),
        (true, _) => word + random.pick(&[1, 4, 8]),
        (false, _) => {
            let bits = random.pick(&[8, 16, 32, 32, 64]);
            let (shift, mask) = (random.below(64 / bits) * bits, u64::MAX >> (64 - bits));
            word & !(mask << shift) | (distort(random, word >> shift & mask, bits) & mask) << shift
        }
    }
}

impl Argument {
    /// # Safety
    ///
    /// If `attribute.len` is not 0 and `attribute.data` is in [`USER`], it must point to `len` bytes.
    unsafe fn new(attribute: Attribute) -> Self {
        let len = usize::from(attribute.len);
        let memory = (len > 0 && USER.contains(&attribute.data)).then(|| {
            // SAFETY: By the safety requirements, `data` points to `len` readable bytes.
            let bytes = unsafe { slice::from_raw_parts(attribute.data as *const u8, len) };
            [bytes, &[POISON; 2 * SLACK]].concat()
        });
        Self { attribute, memory }
    }

    fn mutate(&mut self, random: &mut Random) {
        let Self { attribute, memory } = self;
        let len = usize::from(attribute.len);
        match (random.below(16), memory.as_mut()) {
            (0, _) => attribute.id = distort(random, attribute.id.into(), 16) as u16,
            (1, _) => attribute.flags ^= 1 << random.below(3),
            (2, _) => attribute.details = distort(random, 0, 16) as u16,
            (3..6, Some(bytes)) => {
                let longest = bytes.len() - SLACK;
                let (any, longer) = (random.below(longest + 1), (len + 8).min(longest));
                let new = random.pick(&[any, longer, len.saturating_sub(4), len / 2]);
                // A newer library would send zeroes in the fields that the kernel does not know.
                if new > len && random.below(2) == 0 {
                    bytes[len..new].fill(0);
                }
                attribute.len = new as u16;
            }
            (3, None) => attribute.len = random.below(12) as u16,
            (6, Some(_)) => (attribute.data, *memory) = (random.pick(&BAD_ADDRESSES), None),
            (_, Some(bytes)) => {
                let word = &mut bytes.as_chunks_mut().0[random.below(len.div_ceil(8).max(1))];
                *word = distort_word(u64::from_ne_bytes(*word), random).to_ne_bytes();
            }
            (_, None) if len == 0 => attribute.data = distort(random, attribute.data, 32),
            (_, None) => attribute.data = distort_word(attribute.data, random),
        }
    }

    /// Compares the memory with what it was `before` the call.
    fn check(&self, before: &Self) -> Result<(), String> {
        let (Some(now), Some(then)) = (&self.memory, &before.memory) else {
            return Ok(());
        };
        let Attribute { id, len, .. } = self.attribute;
        if now[len.into()..] != then[len.into()..] {
            return Err(format!(
                "the kernel wrote past the {len} bytes of attribute {id:#x}"
            ));
        }
        // Writing a kernel address changes a word's highest byte.
        let words = now.as_chunks().0.iter().zip(then.as_chunks::<8>().0);
        let mut written = words
            .filter(|(now, then)| now[7] != then[7])
            .map(|(now, _)| u64::from_ne_bytes(*now));
        match written.find(|word| KERNEL.iter().any(|range| range.contains(word))) {
            Some(word) => Err(format!(
                "attribute {id:#x} has the kernel address {word:#x}"
            )),
            None => Ok(()),
        }
    }
}

fn mutate(header: &mut Header, arguments: &mut Vec<Argument>, random: &mut Random) {
    let index = random.below(arguments.len().max(1));
    match (random.below(32), arguments.get_mut(index)) {
        (0, _) => header.object = distort(random, header.object.into(), 16) as u16,
        (1, _) | (_, None) => header.method = distort(random, header.method.into(), 16) as u16,
        (2, _) => header.driver = distort(random, header.driver.into(), 32) as u32,
        (3, _) => drop(arguments.remove(index)),
        (4, Some(argument)) => {
            let mut other = argument.clone();
            other.attribute.id = other.attribute.id.wrapping_add(random.below(4) as u16);
            arguments.push(other);
        }
        (_, Some(argument)) => argument.mutate(random),
    }
}

/// # Safety
///
/// `original` must be a valid request.
pub unsafe fn send_mutant(fd: c_int, original: *const Header, random: &mut Random) -> Outcome {
    // SAFETY: The attributes follow the header. An inline value that looks like an address is
    // the address of a buffer or a struct of libibverbs, of which eight bytes are read.
    let (mut header, mut arguments): (_, Vec<_>) = unsafe {
        let attributes = slice::from_raw_parts(original.add(1).cast(), (*original).count.into());
        (
            *original,
            attributes.iter().map(|&one| Argument::new(one)).collect(),
        )
    };
    for _ in 0..random.pick(&[1, 1, 2, 3]) {
        mutate(&mut header, &mut arguments, random);
    }
    header.count = arguments.len() as u16;
    header.length = (size_of::<Header>() + arguments.len() * size_of::<Attribute>()) as u16;

    let before = arguments.clone();
    let mut ioctl = Ioctl(header, Default::default());
    for (slot, Argument { attribute, memory }) in ioctl.1.iter_mut().zip(&mut arguments) {
        let data = memory
            .as_mut()
            .map_or(attribute.data, |bytes| bytes.as_mut_ptr() as u64);
        *slot = Attribute { data, ..*attribute };
    }
    // SAFETY: Each address is invalid, or points to a copy that is longer than its attribute says.
    let answer = match unsafe { libc::syscall(libc::SYS_ioctl, fd, UVERBS_IOCTL, &raw mut ioctl) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    };
    for (now, then) in arguments.iter().zip(&before) {
        now.check(then)
            .map_err(|problem| format!("{problem}, after {header:?}"))?;
    }
    Ok(answer)
}
