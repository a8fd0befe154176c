// SPDX-License-Identifier: GPL-2.0
/*
 * Has the module loader refuse this module unless the mana of the same build is loaded, and keep
 * that one loaded. Any other lays out the values behind its auxiliary devices differently.
 */

#include <linux/compiler.h>

#include "mana_same_build.h"

extern const char MANA_SAME_BUILD;

static const char *const needed __used = &MANA_SAME_BUILD;
