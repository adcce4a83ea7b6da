//! This process's place among those that `mpirun` or `srun` started. It comes from the launcher's
//! variables, so the device and the loader know it without MPI.

use std::io::{self, IsTerminal};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use crate::{Error, Result};

/// Where launchers put a process's number: PMIx, PMI, Cray's PALS and ALPS, Flux, jsrun, MVAPICH,
/// Open MPI and Slurm.
const NUMBER_VARIABLES: [&str; 9] = [
    "PMIX_RANK",
    "PMI_RANK",
    "PALS_RANKID",
    "ALPS_APP_PE",
    "FLUX_TASK_RANK",
    "JSM_NAMESPACE_RANK",
    "MV2_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_RANK",
    "SLURM_PROCID",
];

static HAS_JOINED: AtomicBool = AtomicBool::new(false);

/// One of the processes that train a model together. A program that runs alone is rank 0 of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rank {
    /// Its number, from 0.
    pub number: usize,
    /// How many ranks there are.
    pub count: usize,
    /// Its number among the ranks on its machine.
    pub local_number: usize,
    /// How many ranks its machine has.
    pub local_count: usize,
}

impl Rank {
    const ALONE: Self = Self {
        number: 0,
        count: 1,
        local_number: 0,
        local_count: 1,
    };

    /// This process. With `PLIMSOLL_RANKS=independent` it is alone, whatever started it.
    pub fn current() -> Self {
        static CURRENT: LazyLock<Rank> =
            LazyLock::new(|| Rank::read(&|name| env::var(name).ok()).unwrap_or(Rank::ALONE));
        *CURRENT
    }

    /// Whether it is rank 0, which alone writes files and reports progress.
    pub fn is_first(self) -> bool {
        self.number == 0
    }

    /// Its places in a batch of `samples`. The lowest ranks take the samples that are left over.
    pub fn share_of(self, samples: usize) -> Range<usize> {
        let edge = |rank: usize| rank * (samples / self.count) + rank.min(samples % self.count);
        edge(self.number)..edge(self.number + 1)
    }

    /// `None` if the variables are not those of a known launcher.
    fn read(variable: &dyn Fn(&str) -> Option<String>) -> Option<Self> {
        let read = |name: &str| variable(name)?.parse::<usize>().ok();
        let named = |names: [&str; 3], local_count: Option<usize>| {
            let [number, count, local_number] = names.map(read);
            Some(Self {
                number: number?,
                count: count?,
                local_number: local_number?,
                local_count: local_count?,
            })
        };
        let open_mpi = ["RANK", "SIZE", "LOCAL_RANK"].map(|end| format!("OMPI_COMM_WORLD_{end}"));
        let on_slurm_node = variable("SLURM_STEP_TASKS_PER_NODE").zip(read("SLURM_NODEID"));
        // Under Slurm, mpirun starts its daemons with srun, so its own variables come first. Only
        // srun sets those of a step: a batch script has SLURM_NTASKS too, and is one process.
        let launchers = [
            named(
                open_mpi.each_ref().map(String::as_str),
                read("OMPI_COMM_WORLD_LOCAL_SIZE"),
            ),
            named(
                ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
                read("MPI_LOCALNRANKS"),
            ),
            named(
                ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
                on_slurm_node.and_then(|(list, node)| tasks_on_node(&list, node)),
            ),
            // Cray's PALS, whose versions differ in which they set.
            named(
                ["PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK"],
                read("PMI_LOCAL_SIZE"),
            ),
            named(
                ["PMI_RANK", "PMI_SIZE", "PALS_LOCAL_RANKID"],
                read("PALS_LOCAL_SIZE"),
            ),
            named(["PMI_RANK", "PMI_SIZE", "PMI_RANK"], read("PMI_SIZE")),
        ];
        // A shell that `srun --pty` started hands its step's variables to every program. So it does
        // SLURM_PTY_PORT to a further srun, but that one's tasks have no terminal.
        let is_in_shell = launchers[..2] == [None; 2]
            && variable("SLURM_PTY_PORT").is_some()
            && (io::stdin().is_terminal() || read("SLURM_TASK_PID").is_some_and(reads_a_terminal));
        let is_independent = variable("PLIMSOLL_RANKS").is_some_and(|way| way == "independent");
        if is_independent || is_in_shell {
            return Some(Self::ALONE);
        }
        (launchers.into_iter().flatten().next())
            .filter(|rank| rank.number < rank.count && rank.local_number < rank.local_count)
    }

    /// How many of the machine's cores are this rank's. Open MPI binds each of two ranks to a single
    /// core, which is undone unless the user chose a binding.
    pub(crate) fn claim_cores(self) -> usize {
        if self.count == 1 {
            return std::thread::available_parallelism().map_or(1, usize::from);
        }
        let is_set = |name: &str| env::var_os(name).is_some();
        let choices = [
            "OMPI_MCA_hwloc_base_binding_policy",
            "OMPI_MCA_hwloc_base_cpu_list",
            "OMPI_MCA_hwloc_base_cpu_set",
            "OMPI_MCA_rmaps_base_mapping_policy",
            "OMPI_MCA_rmaps_rank_file_path",
            "OMPI_MCA_orte_rankfile",
        ];
        // Open MPI 5 does not pass the choice on, so its binding is always kept.
        let is_open_mpi_4 = is_set("OMPI_MCA_orte_bound_at_launch");
        let unbinds = self.count == 2 && is_open_mpi_4 && !choices.into_iter().any(is_set);
        plimsoll_alloc::divide_cores(launcher(), self.local_count, unbinds)
    }
}

/// Refuses to be a later copy under an unknown launcher, where each would take itself for rank 0.
pub fn check_launcher() -> Result<()> {
    let variable = |name: &str| env::var(name).ok();
    let number_in = |name| Some((name, variable(name)?.parse::<usize>().ok()?));
    // torchrun's variable has too common a name to count by itself.
    let of_torchrun = variable("WORLD_SIZE").map(|_| "RANK");
    let mut numbers = NUMBER_VARIABLES
        .into_iter()
        .chain(of_torchrun)
        .filter_map(number_in);
    match (
        Rank::read(&variable),
        numbers.find(|&(_, number)| number > 0),
    ) {
        (None, Some((name, number))) => Err(Error::Input(format!(
            "{name} is {number}, so this is one of several copies, but their launcher is not understood; \
                 start them with mpirun or srun, or set PLIMSOLL_RANKS=independent and give each its own folder"
        ))),
        _ => Ok(()),
    }
}

/// Notes that the ranks are one run, and not copies that each have work of their own.
pub fn note_joined() {
    HAS_JOINED.store(true, Ordering::Relaxed);
}

/// Whether rank 0 writes the files that this process would.
pub fn leaves_writing_to_first() -> bool {
    HAS_JOINED.load(Ordering::Relaxed) && !Rank::current().is_first()
}

fn reads_a_terminal(process: usize) -> bool {
    let input = fs::read_link(format!("/proc/{process}/fd/0"));
    input.is_ok_and(|input| input.to_string_lossy().starts_with("/dev/pt"))
}

/// On Linux, the nearest ancestor that was not itself started as this rank, as a wrapper script is.
fn launcher() -> Option<i32> {
    let parent_of = |process: &i32| {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
        parent.trim().parse().ok()
    };
    let mark = |name| Some(format!("{name}={}", env::var(name).ok()?));
    let marks = Vec::from_iter(NUMBER_VARIABLES.into_iter().filter_map(mark));
    let is_wrapper = |process: &i32| {
        let variables = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        let variables = Vec::from_iter(variables.split(|&byte| byte == 0));
        marks
            .iter()
            .all(|mark| variables.contains(&mark.as_bytes()))
    };
    let parent = parent_of(&std::process::id().cast_signed());
    std::iter::successors(parent, parent_of).find(|process| !is_wrapper(process))
}

/// Slurm writes "4(x2),3" for two nodes of four tasks and one of three.
fn tasks_on_node(list: &str, mut node: usize) -> Option<usize> {
    for entry in list.split(',') {
        let entry = entry.trim_end_matches(')');
        let (tasks, nodes) = entry.split_once("(x").unwrap_or((entry, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &str) -> [usize; 4] {
        let rank = Rank::read(&|name| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            Some(pairs.find(|pair| pair.0 == name)?.1.into())
        })
        .unwrap_or(Rank::ALONE);
        [rank.number, rank.count, rank.local_number, rank.local_count]
    }

    #[test]
    fn each_launcher_is_understood_and_a_batch_script_is_alone() {
        let script = "SLURM_NTASKS=11 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 SLURM_TASKS_PER_NODE=4(x2),3";
        assert_eq!(read(script), [0, 1, 0, 1]);
        let srun = "SLURM_STEP_NUM_TASKS=11 SLURM_PROCID=9 SLURM_LOCALID=1 SLURM_NODEID=2 \
                    SLURM_STEP_TASKS_PER_NODE=4(x2),3 PMI_RANK=9 PMI_SIZE=11";
        assert_eq!(read(srun), [9, 11, 1, 3]);
        assert_eq!(
            read(&format!("{srun} PLIMSOLL_RANKS=independent")),
            [0, 1, 0, 1]
        );
        let mpirun = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 \
                      OMPI_COMM_WORLD_LOCAL_SIZE=2";
        assert_eq!(read(&format!("{srun} {mpirun}")), [3, 4, 1, 2]);
        let mpich = "PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2";
        assert_eq!(read(mpich), [2, 4, 0, 2]);
        assert_eq!(read("PMI_RANK=0 PMI_SIZE=0"), [0, 1, 0, 1]);
        for local in [
            "PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=4",
            "PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4",
        ] {
            assert_eq!(
                read(&format!("PMI_RANK=5 PMI_SIZE=8 {local}")),
                [5, 8, 1, 4]
            );
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_program_is_alone_in_a_shell_of_srun_whatever_its_own_input() {
        use std::process::{Command, Stdio};
        let terminal = fs::File::open("/dev/ptmx").unwrap();
        // Under a terminal of its own, every program counts as in the shell.
        let in_a_further_step = if io::stdin().is_terminal() { 1 } else { 4 };
        for (input, count) in [(terminal.into(), 1), (Stdio::null(), in_a_further_step)] {
            let mut task = Command::new("sleep")
                .arg("60")
                .stdin(input)
                .spawn()
                .unwrap();
            let rank = read(&format!(
                "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_NODEID=0 \
                 SLURM_STEP_TASKS_PER_NODE=4 SLURM_PTY_PORT=4000 SLURM_TASK_PID={}",
                task.id()
            ));
            task.kill().and_then(|()| task.wait()).unwrap();
            assert_eq!(rank, [0, count, 0, count]);
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn the_launcher_is_found_behind_wrapper_scripts() {
        const EXPECTED: &str = "PLIMSOLL_TEST_LAUNCHER";
        if let Ok(expected) = env::var(EXPECTED) {
            return assert_eq!(launcher(), expected.parse().ok());
        }
        let (wrapper, thread) = (r#""$0" "$@"; exit $?"#, std::thread::current());
        let output = std::process::Command::new("sh")
            .args(["-c", wrapper, "sh", "-c", wrapper])
            .arg(env::current_exe().unwrap())
            .args([thread.name().unwrap(), "--exact"])
            .envs([
                ("PMI_RANK", "1"),
                (EXPECTED, &std::process::id().to_string()),
            ])
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
    }

    #[test]
    fn the_shares_cover_the_batch_in_order() {
        for (count, samples) in (1..6).flat_map(|count| (0..12).map(move |n| (count, n))) {
            let rank = |number| Rank {
                number,
                count,
                ..Rank::ALONE
            };
            let shares = (0..count).map(|number| rank(number).share_of(samples));
            assert!(
                shares
                    .clone()
                    .all(|share| share.len() <= samples.div_ceil(count))
            );
            assert!(shares.flatten().eq(0..samples));
        }
    }
}
