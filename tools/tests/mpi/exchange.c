// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A ping-pong between the two halves of the ranks, and an allreduce over all of
 * them. Every word that arrives is checked.
 */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>

#define ROUNDS 3
#define MAX_WORDS (1 << 18)

/* No data, inline data, one packet, several, and enough to be fetched by RDMA. */
static const int lengths[] = { 0, 1, 500, 5000, 30000, MAX_WORDS };
#define LENGTHS (int)(sizeof(lengths) / sizeof(*lengths))

static uint64_t out[MAX_WORDS], in[MAX_WORDS];
static int rank, ranks;

/* Returns a word that is unique to the sender, the step and the index. */
static uint64_t word(int sender, int step, int index)
{
	return ((uint64_t)(sender + 1) << 48 | (uint64_t)step << 32 | index) * 0x9e3779b97f4a7c15;
}

static void fill(int step, int length)
{
	for (int i = 0; i < length; i++)
		out[i] = word(rank, step, i);
}

static void expect(const char *what, int step, int index, uint64_t got, uint64_t want)
{
	if (got == want)
		return;
	fprintf(stderr, "rank %d: %s %d: word %d is %#jx, not %#jx\n", rank, what, step, index,
		(uintmax_t)got, (uintmax_t)want);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void ping_pong(int step, int length)
{
	int peer = (rank + ranks / 2) % ranks, count;
	MPI_Status status;

	fill(step, length);
	if (rank < peer)
		MPI_Send(out, length, MPI_UINT64_T, peer, step, MPI_COMM_WORLD);
	MPI_Recv(in, MAX_WORDS, MPI_UINT64_T, peer, step, MPI_COMM_WORLD, &status);
	if (rank > peer)
		MPI_Send(out, length, MPI_UINT64_T, peer, step, MPI_COMM_WORLD);

	MPI_Get_count(&status, MPI_UINT64_T, &count);
	expect("length of ping-pong", step, 0, count, length);
	for (int i = 0; i < length; i++)
		expect("ping-pong", step, i, in[i], word(peer, step, i));
}

static void allreduce(int step, int length)
{
	fill(step, length);
	MPI_Allreduce(out, in, length, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < length; i++) {
		uint64_t sum = 0;

		for (int sender = 0; sender < ranks; sender++)
			sum += word(sender, step, i);
		expect("allreduce", step, i, in[i], sum);
	}
}

int main(int argc, char **argv)
{
	char host[MPI_MAX_PROCESSOR_NAME];
	int step = 0, host_length;
	size_t bytes = 0;

	/* A call that fails aborts the job. */
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Get_processor_name(host, &host_length);
	if (ranks % 2) {
		fprintf(stderr, "%d ranks cannot be paired; start an even number\n", ranks);
		MPI_Abort(MPI_COMM_WORLD, 2);
	}

	for (int i = 0; i < LENGTHS; i++) {
		for (int round = 0; round < ROUNDS; round++) {
			ping_pong(step++, lengths[i]);
			bytes += lengths[i] * sizeof(*out) * (ranks / 2);
		}
		allreduce(step++, lengths[i]);
	}

	printf("rank %d of %d on %s: ok\n", rank, ranks, host);
	if (rank == 0)
		printf("ping-pong bytes each way between the halves: %zu\n", bytes);
	MPI_Finalize();
	return 0;
}
