// SPDX-License-Identifier: GPL-2.0
/*
 * Exports the symbols of library crates that another module imports. Kbuild lists them in
 * EXPORT_LIST, and compiles this file once for mana.ko and once for the built-in crates.
 */

#include <linux/export.h>

/* An export needs only the address, so the type does not matter. */
#define EXPORT_CRATE_SYMBOL(name) extern char name; EXPORT_SYMBOL_GPL(name)

#include EXPORT_LIST
