// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Recognises the few x86-64 instructions that the counter treats specially.

/// A marker is `nop dword ptr [rax + DISPLACEMENT]`, with one of these displacements.
/// `rdma-bench` has the same two.
const OPEN: [u8; 4] = *b"cnt(";
const CLOSE: [u8; 4] = *b"cnt)";

const LOCK: u8 = 0xf0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    /// A near call, direct or indirect.
    Call,
    /// An atomic read-modify-write of memory.
    Locked,
    /// The marker that starts a window.
    Open,
    /// The marker that ends a window.
    Close,
    Other,
}

fn is_prefix(byte: &u8) -> bool {
    let segment = matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65);
    let size_or_rex = matches!(byte, 0x66 | 0x67 | 0x40..=0x4f);
    segment || size_or_rex || matches!(*byte, LOCK | 0xf2 | 0xf3)
}

/// Classifies the instruction that consists of `bytes`.
pub fn decode(bytes: &[u8]) -> Instruction {
    let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(|byte| is_prefix(byte)).count());
    match *rest {
        _ if prefixes.contains(&LOCK) => Instruction::Locked,
        // An exchange with memory locks without a prefix.
        [0x86 | 0x87, modrm, ..] if modrm >> 6 != 0b11 => Instruction::Locked,
        [0xe8, ..] => Instruction::Call,
        [0xff, modrm, ..] if (modrm >> 3) & 0b111 == 2 => Instruction::Call,
        [0x0f, 0x1f, 0x80, ref displacement @ ..] if displacement == OPEN => Instruction::Open,
        [0x0f, 0x1f, 0x80, ref displacement @ ..] if displacement == CLOSE => Instruction::Close,
        _ => Instruction::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    #[test]
    fn instructions_are_told_from_their_neighbours() {
        let cases: [(&str, &[u8], Instruction); 17] = [
            ("lock inc [rdi]", b"\xf0\xff\x07", Locked),
            (
                "lock xadd gs:[rdi], rax",
                b"\x65\xf0\x48\x0f\xc1\x07",
                Locked,
            ),
            ("xchg [rdi], rax", b"\x48\x87\x07", Locked),
            ("xchg [rdi + 1], al", b"\x86\x47\x01", Locked),
            ("xchg rdi, rax", b"\x48\x87\xc7", Other),
            ("cmpxchg gs:[rdi], edx", b"\x65\x0f\xb1\x17", Other),
            ("and rsp, -16", b"\x48\x83\xe4\xf0", Other),
            ("call rel32", b"\xe8\xf0\0\0\0", Call),
            ("cs call rel32", b"\x2e\xe8\0\0\0\0", Call),
            ("call r11", b"\x41\xff\xd3", Call),
            ("call [rax + 8]", b"\xff\x50\x08", Call),
            ("jmp rax", b"\xff\xe0", Other),
            ("push [rax]", b"\xff\x30", Other),
            ("the opening marker", b"\x0f\x1f\x80cnt(", Open),
            ("the closing marker", b"\x0f\x1f\x80cnt)", Close),
            ("a compiler's long nop", b"\x0f\x1f\x80\0\0\0\0", Other),
            ("only a prefix", b"\x66", Other),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!(decode(bytes), expected, "{name}");
        }
    }
}
