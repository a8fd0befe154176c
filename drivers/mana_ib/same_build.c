// SPDX-License-Identifier: GPL-2.0
/*
 * Makes the module loader refuse this module beside a mana from another build. The imported Rust
 * symbols would have the same names there, but the shared types may have other layouts.
 */

#include <linux/compiler.h>

#include "mana_same_build.h"

extern const char MANA_SAME_BUILD;

static const char *const needed __used = &MANA_SAME_BUILD;
