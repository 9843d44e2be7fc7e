// Package collectives moves and reduces arrays among ranks: through shared memory inside a host,
// and over TCP between hosts.
//
// Every reduction is one flat left fold in the group's rank order, so its bits depend on neither
// the transport nor the placement of ranks. Calls allocate nothing, are checked against those of
// the other ranks, and have a deadline.
//
// A program does this:
//
//  1. One process on each host calls [NewSegment] and passes [Segment.File] to the others, which
//     call [OpenSegment]. The ranks of one process share one [Segment].
//  2. With several hosts, each rank opens a listener, and the program tells everyone the addresses.
//  3. Each rank calls [Join] on a goroutine of its own, and gets its buffers from [Alloc].
//  4. Ranks that share groups make their calls in the same order.
//  5. Each rank calls [Comm.Close], and each process [Segment.Close].
//
// The first failure ends the communicator on all ranks, and all get it as an [*Error] that names
// the ranks at fault. The buffers of a failed call hold unspecified values. To go on, close
// everything and join again with new segments and a new session.
package collectives
