// SPDX-License-Identifier: GPL-2.0
/* Exports the symbol that only the mana_ib.ko of this build imports. Kbuild generates its name. */

#include <linux/export.h>

#include "mana_same_build.h"

extern const char MANA_SAME_BUILD;

const char MANA_SAME_BUILD;
EXPORT_SYMBOL_GPL(MANA_SAME_BUILD);
