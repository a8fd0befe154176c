// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Triggers one deliberate bug when loaded, to show that the kernel's checkers are on and
 * that the lab notices their reports. For the lab's guests only.
 */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/pci.h>
#include <linux/slab.h>

static char *mistake = "";
module_param(mistake, charp, 0);

static void use_after_free(void)
{
	char *byte = kmalloc(1, GFP_KERNEL);
	char *stale = byte;

	OPTIMIZER_HIDE_VAR(stale);
	kfree(byte);
	if (stale)
		READ_ONCE(*stale);
}

static void lock_both(struct mutex *first, struct mutex *second)
{
	guard(mutex)(first);
	guard(mutex)(second);
}

static void lock_inversion(void)
{
	static DEFINE_MUTEX(a);
	static DEFINE_MUTEX(b);

	lock_both(&a, &b);
	lock_both(&b, &a);
}

static void atomic_sleep(void)
{
	guard(preempt)();
	might_sleep();
}

static void stray_unmap(void)
{
	struct pci_dev *pdev = pci_get_device(PCI_ANY_ID, PCI_ANY_ID, NULL);

	dma_unmap_single(&pdev->dev, PAGE_SIZE, PAGE_SIZE, DMA_TO_DEVICE);
	pci_dev_put(pdev);
}

/* Several, because a stale copy of a pointer can hide one from kmemleak. */
static void leak(void)
{
	for (int i = 0; i < 16; i++) {
		void *lost = kmalloc(256, GFP_KERNEL);

		if (lost)
			memset(lost, 1, 256);
		barrier_data(lost);
	}
}

static int __init provoke_init(void)
{
	if (!strcmp(mistake, "warning"))
		WARN(1, "provoked\n");
	else if (!strcmp(mistake, "use-after-free"))
		use_after_free();
	else if (!strcmp(mistake, "lock-inversion"))
		lock_inversion();
	else if (!strcmp(mistake, "atomic-sleep"))
		atomic_sleep();
	else if (!strcmp(mistake, "stray-unmap"))
		stray_unmap();
	else if (!strcmp(mistake, "leak"))
		leak();
	else
		return -EINVAL;
	return 0;
}
module_init(provoke_init);

static void __exit provoke_exit(void)
{
}
module_exit(provoke_exit);

MODULE_DESCRIPTION("Provokes kernel reports for the lab's tests");
MODULE_LICENSE("Dual MIT/GPL");
