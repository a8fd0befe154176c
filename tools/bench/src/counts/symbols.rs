// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The guest kernel's functions, from its `/proc/kallsyms`.

use anyhow::{ensure, Context, Result};

pub struct Symbol {
    address: u64,
    pub name: String,
    /// Empty for the kernel itself.
    pub module: String,
}

/// The functions, in the order of their addresses.
pub struct Symbols(pub Vec<Symbol>);

impl Symbols {
    pub fn parse(text: &str) -> Result<Self> {
        let mut symbols = Vec::new();
        for line in text.lines() {
            let mut words = line.split_ascii_whitespace();
            let [address, kind, name, module] = [(); 4].map(|()| words.next().unwrap_or_default());
            if matches!(kind, "t" | "T" | "w" | "W") {
                symbols.push(Symbol {
                    address: u64::from_str_radix(address, 16)
                        .with_context(|| format!("kallsyms has the line {line}"))?,
                    name: name.into(),
                    module: module.trim_matches(['[', ']']).into(),
                });
            }
        }
        symbols.sort_by_key(|symbol| symbol.address);
        let has_addresses = symbols.last().is_some_and(|symbol| symbol.address != 0);
        ensure!(has_addresses, "kallsyms has no addresses");
        Ok(Self(symbols))
    }

    /// The index of the function that contains `address`.
    pub fn find(&self, address: u64) -> Option<usize> {
        let after = self.0.partition_point(|symbol| symbol.address <= address);
        after.checked_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_belongs_to_the_function_before_it() {
        let symbols = Symbols::parse("300 t poll\t[mana]\n100 T memcpy\n180 d table\n").unwrap();
        let at = |address| {
            let symbol = &symbols.0[symbols.find(address)?];
            Some((&*symbol.name, &*symbol.module))
        };
        assert_eq!(at(0xff), None);
        assert_eq!([at(0x100), at(0x2ff)], [Some(("memcpy", "")); 2]);
        assert_eq!(at(0x300), Some(("poll", "mana")));
        assert!(Symbols::parse("0 T hidden\n").is_err());
    }
}
