//! All that is asked of MPI.

use plimsoll_tensor::{Rank, Result};

/// MPI ends the whole job on an error of its own, so these return none.
pub(super) trait Transport: Send + Sync {
    /// Fills `all` with every rank's `own`, in order. They are all about to call it.
    fn gather(&self, own: &[u8], all: &mut [u8]);
    /// The same for ranks that may be long in coming. It calls `idle` as it waits.
    fn gather_patiently(&self, own: &[u8], all: &mut [u8], idle: &mut dyn FnMut());
    /// Sends the nth part of `outgoing` to rank n, and fills `incoming` with the parts for this one.
    fn all_to_all(&self, outgoing: &[u8], incoming: &mut [u8]);
    fn send(&self, rank: usize, byte: u8);
    /// A byte that has arrived, and its sender.
    fn receive(&self) -> Option<(usize, u8)>;
    /// Ends every rank.
    fn abort(&self) -> !;
    fn close(&self);
}

#[cfg(not(feature = "mpi"))]
pub(super) fn connect(rank: Rank) -> Result<Box<dyn Transport>, String> {
    Err(format!(
        "this is one of {} ranks, but the program was built without MPI; build it with `--features mpi`, \
         or set PLIMSOLL_RANKS=independent to run separate copies",
        rank.count
    ))
}

#[cfg(feature = "mpi")]
pub(super) use with_mpi::connect;

#[cfg(feature = "mpi")]
mod with_mpi {
    use std::sync::Mutex;

    use mpi::Threading;
    use mpi::environment::Universe;
    use mpi::topology::SimpleCommunicator as World;
    use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
    use plimsoll_tensor::lock;

    use super::{Rank, Result, Transport};

    struct Mpi(Mutex<Option<Universe>>);

    pub fn connect(rank: Rank) -> Result<Box<dyn Transport>, String> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Multiple)
            .ok_or("MPI was already started, and Plimsoll must start it itself")?;
        let found = [World::world().rank(), World::world().size()].map(|n| n as usize);
        if found != [rank.number, rank.count] {
            return Err(format!(
                "the launcher started {} ranks, but MPI joined {}; use the mpirun of the MPI that the program \
                 was built with, or srun --mpi=pmix",
                rank.count, found[1]
            ));
        }
        if threading < Threading::Multiple {
            return Err("this MPI library was built without MPI_THREAD_MULTIPLE".into());
        }
        Ok(Box::new(Mpi(Mutex::new(Some(universe)))))
    }

    impl Transport for Mpi {
        fn gather(&self, own: &[u8], all: &mut [u8]) {
            World::world().all_gather_into(own, all);
        }

        fn gather_patiently(&self, own: &[u8], all: &mut [u8], idle: &mut dyn FnMut()) {
            mpi::request::scope(|scope| {
                let mut request = World::world().immediate_all_gather_into(scope, own, all);
                while let Err(pending) = request.test() {
                    request = pending;
                    idle();
                }
            });
        }

        fn all_to_all(&self, outgoing: &[u8], incoming: &mut [u8]) {
            World::world().all_to_all_into(outgoing, incoming);
        }

        fn send(&self, rank: usize, byte: u8) {
            World::world().process_at_rank(rank as i32).send(&byte);
        }

        fn receive(&self) -> Option<(usize, u8)> {
            let (message, status) = World::world().any_process().immediate_matched_probe()?;
            Some((status.source_rank() as usize, message.matched_receive().0))
        }

        fn abort(&self) -> ! {
            World::world().abort(1)
        }

        fn close(&self) {
            lock(&self.0).take();
        }
    }
}
