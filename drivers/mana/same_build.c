// SPDX-License-Identifier: GPL-2.0
/* The symbol that only the mana_ib of this build asks for. Kbuild names it. */

#include <linux/export.h>

#include "mana_same_build.h"

extern const char MANA_SAME_BUILD;

const char MANA_SAME_BUILD;
EXPORT_SYMBOL_GPL(MANA_SAME_BUILD);
